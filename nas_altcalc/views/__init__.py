"""What a run shows. Each table and figure is defined once, as data, and has several forms.

rows, tables, figures    the trials as records, as tables, and as charts
pick, pareto             which trials stand out, and why
interactive              a chart in Plotly, for the report/ and the dashboard/
paper/                   tables as LaTeX and Markdown, and charts in Matplotlib
"""
