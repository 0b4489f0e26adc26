"""Tables and text as LaTeX and Markdown. Users' words stay words in each."""

import re

from nas_altcalc.display.tables import PrintedTable

_LATEX = {sign: f"\\{sign}" for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "[": "{[}",  # at the start of a row, the `\\` before it would read these two
    "*": "{*}",
}


def latex_text(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_LATEX))


def markdown_text(text: str) -> str:
    """An underscore within a word means nothing to Markdown, and is left readable."""
    return re.sub(r"[\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def latex_table(table: PrintedTable, label: str) -> str:
    """For the booktabs package."""
    is_text = [heading in table.text_columns for heading in table.columns]

    def cell(text: str, as_text: bool) -> str:
        return latex_text(text) if as_text else re.sub(r"[-+](?=\d)", r"$\g<0>$", latex_text(text))

    return "\n".join(
        [
            r"% It needs \usepackage{booktabs}.",
            r"\begin{table}",
            r"\centering\small",
            rf"\caption{{{latex_text(table.caption)}}}",
            rf"\label{{tab:{label}}}",
            rf"\begin{{tabular}}{{{''.join('l' if each else 'r' for each in is_text)}}}",
            r"\toprule",
            " & ".join(map(latex_text, table.columns)) + r" \\",
            r"\midrule",
            *(" & ".join(map(cell, cells, is_text)) + r" \\" for cells in table.cells()),
            r"\bottomrule",
            r"\end{tabular}",
            "\\end{table}\n",
        ]
    )


def markdown_table(table: PrintedTable) -> str:
    headings, *rows = ([*map(markdown_text, cells)] for cells in (table.columns, *table.cells()))
    alignments = ["---" if heading in table.text_columns else "---:" for heading in table.columns]
    lines = (f"| {' | '.join(cells)} |\n" for cells in (headings, alignments, *rows))
    return f"{''.join(lines)}\n{markdown_text(table.caption)}\n"
