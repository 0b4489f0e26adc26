"""What a run shows. Each table and figure is defined once, as data. A verdict and a pick bring their own words.

rows, figures        the answer that every view opens with, the trials as records and tables, and the charts
report, dashboard/   one page that opens offline, and Optuna's dashboard
paper/               a paper's files: its tables, its charts in Matplotlib, and its methods
"""
