"""The HTML that a result gives a notebook. All text is escaped here, so no result writes markup of its own."""

import re
from base64 import b64encode
from collections.abc import Iterable, Mapping
from dataclasses import replace
from html import escape
from typing import NamedTuple

from nas_altcalc.display.tables import PrintedTable

MOST_ROWS = 30


class Heading(NamedTuple):
    text: str


class Verbatim(NamedTuple):
    text: str


class Drawing(NamedTuple):
    svg: str
    description: str


Block = str | Heading | Verbatim | Drawing | PrintedTable | Mapping[str, str]  # a text is a paragraph


class Displayed:
    """A result that says what it consists of. A notebook shows that, and so may the terminal."""

    def blocks(self) -> Iterable[Block | None]:
        raise NotImplementedError

    def _repr_html_(self) -> str:
        return as_html(*self.blocks())


def as_html(*blocks: Block | None) -> str:
    """Empty blocks are left out. The classes stop Jupyter from reading text between dollar signs as a formula."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(_block(block) for block in blocks if block)}</div>'


def _block(block: Block) -> str:
    match block:
        case Heading(text):
            return f"<p><strong>{escape(text)}</strong></p>"
        case Verbatim(text):
            return f"<pre>{escape(text)}</pre>"
        case Drawing(svg, description):
            source = f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"
            return f'<img src="{source}" alt="{escape(description)}" style="max-width: 100%">'
        case PrintedTable():
            return _table(block)
        case Mapping():
            rows = (f"<tr>{_cell('th', name, True)}{_cell('td', text, True)}</tr>" for name, text in block.items())
            return f"<table>{''.join(rows)}</table>"
        case _:
            return "<p>" + re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(block)) + "</p>"


def _table(table: PrintedTable) -> str:
    is_text = [heading in table.text_columns for heading in table.columns]

    def row(tag: str, texts: Iterable[str]) -> str:
        return f"<tr>{''.join(_cell(tag, text, left) for text, left in zip(texts, is_text, strict=True))}</tr>"

    body = "".join(row("td", cells) for cells in replace(table, rows=table.rows[:MOST_ROWS]).cells())
    cut = f"These are the first {MOST_ROWS} of {len(table.rows):,} rows. " if len(table.rows) > MOST_ROWS else ""
    note = f"<p><small>{escape(cut + table.caption)}</small></p>" if cut or table.caption else ""
    return f"<table><thead>{row('th', table.columns)}</thead><tbody>{body}</tbody></table>{note}"


def _cell(tag: str, text: str, is_text: bool) -> str:
    style = "text-align: left" if is_text else "text-align: right"
    if tag == "td" and not is_text:
        style += "; white-space: nowrap"
    return f'<{tag} style="{style}">{escape(text)}</{tag}>'
