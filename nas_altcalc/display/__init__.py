"""Tables and charts as data, and their forms: in a notebook, as LaTeX and Markdown, and in Plotly."""
