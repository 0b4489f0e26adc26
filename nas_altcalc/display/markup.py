"""Tables and text as LaTeX and Markdown. Users' words stay words in each."""

import re
import textwrap
import unicodedata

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
_IN_EVERY_FONT = "ßæœøÆŒØłŁ–—‘’“”…×±°"
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma sigma tau upsilon"
_SMALL_GREEK = {chr(0x3B1 + index): name for index, name in enumerate(f"{_GREEK} phi chi psi omega".split())}
_LONGEST_WORD = 14  # characters; a longer one may be broken
_HEADING_WIDTH, _CHARACTER, _GAP = 10, 4.6, 7  # characters, and then points at \footnotesize


def latex_text(text: str) -> str:
    """pdflatex stops at a character that its fonts lack, so such a one is written as its code point."""

    def word(letters: str) -> str:
        pieces = re.findall(r"[^_/.]{1,9}[_/.]*|[_/.]+", letters) if len(letters) > _LONGEST_WORD else [letters]
        return r"\allowbreak{}".join("".join(map(_latex_character, piece)) for piece in pieces)

    return " ".join(map(word, unicodedata.normalize("NFC", text).split()))


def _latex_character(character: str) -> str:
    if (character.isascii() and character.isprintable()) or character in _IN_EVERY_FONT:
        return _LATEX.get(character, character)
    base, *marks = list(unicodedata.normalize("NFD", character))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    if character in _SMALL_GREEK and (name := _SMALL_GREEK[character]) != "o":
        return f"$\\{name}$"
    return (
        f"$\\{_SMALL_GREEK[character.lower()].title()}$" if character in "ΓΔΘΛΞΠΣΥΦΨΩ" else f"(U+{ord(character):04X})"
    )


def latex_paragraph(text: str) -> str:
    return f"\\begin{{sloppypar}}\n{latex_text(text)}\n\\end{{sloppypar}}\n"


def markdown_text(text: str) -> str:
    """An underscore within a word means nothing to Markdown, and is left readable."""
    return re.sub(r"[\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def markdown_paragraph(text: str) -> str:
    return f"{markdown_text(text)}\n"


def latex_table(table: PrintedTable, label: str) -> str:
    """As wide as the text, with booktabs alone. A row has its name and its numbers, and below them its words."""
    name, *words = table.text_columns
    below = [heading for heading in table.columns if heading in (*words, *table.remarks)]
    numbers = [heading for heading in table.columns if heading not in (name, *below)]
    rows = [dict(zip(table.columns, cells, strict=True)) for cells in table.cells()]
    headings = {heading: textwrap.wrap(heading, _HEADING_WIDTH) for heading in numbers}
    widest = (max(map(len, (*lines, *(row[heading] for row in rows)))) for heading, lines in headings.items())
    taken = sum(_CHARACTER * characters + _GAP for characters in widest)

    lines = []
    for row in rows:
        may_wrap = len(row[name]) > _LONGEST_WORD // 2 and not row[name].isidentifier()
        ragged = r"\raggedright " if may_wrap and numbers else ""
        figures = (re.sub(r"[-+](?=\d)", r"$\g<0>$", latex_text(row[heading])) for heading in numbers)
        lines.append(" & ".join([ragged + latex_text(row[name]), *figures]) + r" \\")
        remarks = [f"{key} {row[key]}" if key in table.remarks else row[key] for key in below if row[key]]
        if remarks:
            box = (
                rf"\hspace{{1em}}\parbox[t]{{0.95\linewidth}}{{\raggedright\itshape {latex_text('; '.join(remarks))}}}"
            )
            lines.append(rf"\multicolumn{{{1 + len(numbers)}}}{{@{{}}l@{{}}}}{{{box}}} \\ \addlinespace")
    stacked = (r"\shortstack[r]{" + r"\\".join(map(latex_text, lines)) + "}" for lines in headings.values())
    columns = rf"@{{\extracolsep{{\fill}}}}p{{\dimexpr\linewidth-{taken:.0f}pt}}{'r' * len(numbers)}@{{}}"
    return "\n".join(
        [
            r"% It needs \usepackage{booktabs}.",
            r"\begin{table}",
            r"\sloppy",
            rf"\caption{{{latex_text(table.caption)}}}",
            rf"\label{{tab:{label}}}",
            r"\smallskip\footnotesize\setlength{\tabcolsep}{3pt}",
            rf"\begin{{tabular*}}{{\linewidth}}{{{columns}}}",
            r"\toprule",
            " & ".join([latex_text(name), *stacked]) + r" \\",
            r"\midrule",
            *lines,
            r"\bottomrule",
            r"\end{tabular*}",
            "\\end{table}\n",
        ]
    )


def markdown_table(table: PrintedTable) -> str:
    headings, *rows = ([*map(markdown_text, cells)] for cells in (table.columns, *table.cells()))
    alignments = ["---" if heading in table.text_columns else "---:" for heading in table.columns]
    lines = (f"| {' | '.join(cells)} |\n" for cells in (headings, alignments, *rows))
    return f"{''.join(lines)}\n{markdown_text(table.caption)}\n"
