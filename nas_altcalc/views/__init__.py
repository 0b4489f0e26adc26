"""The ways of showing a run. Each table and chart is defined once, as data, and every view draws it from there.

rows.py       the answer that every view opens with, and the trials as rows and tables
figures.py    the charts of a verdict and of a search, in the form that charts.py defines
report.py     one page that opens offline
dashboard/    Optuna's dashboard
paper/        a paper's files: tables, figures and methods
"""
