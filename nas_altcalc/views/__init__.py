"""What a run shows. Each table and figure is defined once, as data, and a verdict brings its own words.

pick                 the answer that every view opens with, and the Pareto front
rows, figures        the trials as records and tables, and charts of a search and of a verdict
interactive          a chart in Plotly, for the report and the dashboard/
paper/               tables as LaTeX and Markdown, charts in Matplotlib, and the methods
"""
