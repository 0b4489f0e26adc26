"""Tables and paragraphs as LaTeX and as Markdown. Users' text is escaped in both."""

import re
import textwrap
import unicodedata

from pylatexenc.latexencode import RULE_REGEX, UnicodeToLatexConversionRule, UnicodeToLatexEncoder

from nas_altcalc.display import PrintedTable

# pdflatex stops at a character that the fonts of a plain article lack, so such a one is written as its code point.
_NOT_IN_THE_FONTS = re.compile(r"[^ -~¡-žΑ-ω–—‘’“”…]|[«»ÐÞðþĄąĐđĘęĮįŉŊŋŲų]")
_OUR_RULES = [
    (_NOT_IN_THE_FONTS, lambda match: f"(U+{ord(match[0]):04X})"),
    (re.compile(r"[\[*]"), r"{\g<0>}"),  # at the start of a row, the `\\` before it would read these two
    (re.compile(r"\|"), r"\\textbar"),
    (re.compile("`"), r"\\textasciigrave"),
]
_ENCODER = UnicodeToLatexEncoder(
    conversion_rules=[UnicodeToLatexConversionRule(RULE_REGEX, _OUR_RULES), "defaults"],
    unknown_char_policy=lambda character: f"(U+{ord(character):04X})",
    unknown_char_warning=False,
)
_LONGEST_WORD = 14  # characters; a longer word may be broken
_HEADING_WIDTH = 10  # characters
_CHARACTER_WIDTH, _COLUMN_GAP = 4.6, 7  # points, at \footnotesize


def latex_text(text: str) -> str:
    words = []
    for word in unicodedata.normalize("NFC", text).split():
        pieces = re.findall(r"[^_/.]{1,9}[_/.]*|[_/.]+", word) if len(word) > _LONGEST_WORD else [word]
        words.append(r"\allowbreak{}".join(map(_ENCODER.unicode_to_latex, pieces)))
    return " ".join(words)


def latex_paragraph(text: str) -> str:
    return f"\\begin{{sloppypar}}\n{latex_text(text)}\n\\end{{sloppypar}}\n"


def latex_table(table: PrintedTable, label: str) -> str:
    """Return a float as wide as the text. A row shows its name and its numbers, with any further text below them."""
    name_column, *text_columns = table.text_columns
    below = [heading for heading in table.columns if heading in (*text_columns, *table.remarks)]
    number_columns = [heading for heading in table.columns if heading not in (name_column, *below)]
    rows = [dict(zip(table.columns, cells, strict=True)) for cells in table.cells()]

    headings, numbers_width = [latex_text(name_column)], 0.0
    for heading in number_columns:
        wrapped = textwrap.wrap(heading, _HEADING_WIDTH)
        headings.append(r"\shortstack[r]{" + r"\\".join(map(latex_text, wrapped)) + "}")
        longest = max(len(text) for text in [*wrapped, *(row[heading] for row in rows)])
        numbers_width += _CHARACTER_WIDTH * longest + _COLUMN_GAP

    body = []
    for row in rows:
        name = row[name_column]
        may_wrap = number_columns and len(name) > _LONGEST_WORD // 2 and not name.isidentifier()
        cells = [rf"\raggedright {latex_text(name)}" if may_wrap else latex_text(name)]
        cells += [re.sub(r"[-+](?=\d)", r"$\g<0>$", latex_text(row[heading])) for heading in number_columns]
        body.append(" & ".join(cells) + r" \\")
        remarks = "; ".join(f"{key} {row[key]}" if key in table.remarks else row[key] for key in below if row[key])
        if remarks:
            box = rf"\hspace{{1em}}\parbox[t]{{0.95\linewidth}}{{\raggedright\itshape {latex_text(remarks)}}}"
            body.append(rf"\multicolumn{{{len(cells)}}}{{@{{}}l@{{}}}}{{{box}}} \\ \addlinespace")

    name_format = rf"p{{\dimexpr\linewidth-{numbers_width:.0f}pt}}"
    column_formats = r"@{\extracolsep{\fill}}" + name_format + "r" * len(number_columns) + "@{}"
    lines = [
        r"% It needs \usepackage{booktabs}.",
        r"\begin{table}",
        r"\sloppy",
        rf"\caption{{{latex_text(table.caption)}}}",
        rf"\label{{tab:{label}}}",
        r"\smallskip\footnotesize\setlength{\tabcolsep}{3pt}",
        rf"\begin{{tabular*}}{{\linewidth}}{{{column_formats}}}",
        r"\toprule",
        " & ".join(headings) + r" \\",
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular*}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def markdown_text(text: str) -> str:
    # An underscore within a word means nothing to Markdown, and is left readable.
    return re.sub(r"[\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def markdown_paragraph(text: str) -> str:
    return f"{markdown_text(text)}\n"


def markdown_table(table: PrintedTable) -> str:
    headings = [markdown_text(heading) for heading in table.columns]
    alignments = ["---" if heading in table.text_columns else "---:" for heading in table.columns]
    rows = [[markdown_text(cell) for cell in cells] for cells in table.cells()]
    lines = [f"| {' | '.join(cells)} |\n" for cells in (headings, alignments, *rows)]
    return f"{''.join(lines)}\n{markdown_text(table.caption)}\n"
