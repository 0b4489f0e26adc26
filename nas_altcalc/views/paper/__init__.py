"""What goes into a paper: tables, figures and a paragraph of methods."""
