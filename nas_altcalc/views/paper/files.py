"""Writing all that a paper takes from a run into one folder."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from functools import partial
from pathlib import Path

from nas_altcalc.display.tables import PrintedTable
from nas_altcalc.errors import InputError, suggest
from nas_altcalc.files import PathLike
from nas_altcalc.files.outputs import Output, write_set
from nas_altcalc.runs import open_run
from nas_altcalc.views.paper import markup
from nas_altcalc.views.paper.contents import PaperContents
from nas_altcalc.views.paper.drawing import as_bytes
from nas_altcalc.views.rows import to_csv

FORMATS = ("tex", "md", "csv", "svg", "pdf")
_LISTING = ".nas-altcalc-paper"  # named the files of a folder, before each had a receipt


def paper(
    run: PathLike, out: PathLike | None = None, *, formats: Iterable[str] | str | None = None, force: bool = False
) -> list[Path]:
    """Write a run's tables, figures and methods into the folder `out`, by default RUN/paper. Gives their paths.

    `formats` are some of tex, md and csv for text, and of svg and pdf for figures. By default all are written.
    The files of earlier results are removed, in all formats.
    """
    suffixes = [name.lower().lstrip(".") for name in ([formats] if isinstance(formats, str) else formats or FORMATS)]
    for suffix in suffixes:
        if suffix not in FORMATS:
            raise InputError(f"--format: `{suffix}` is not known. {suggest(suffix, FORMATS)}")
    opened, folder = open_run(run), Path(run, "paper") if out is None else Path(out)
    if folder.suffix.lstrip(".").lower() in FORMATS and not folder.is_dir():
        raise InputError(
            f"`paper` writes several files, so --out is a folder, not {folder}. --format picks their kind."
        )
    listing = folder / _LISTING
    earlier = set(listing.read_text(errors="replace").splitlines()) if listing.is_file() else set()
    check = partial(opened.output, command="paper", force=force)
    written = write_contents(PaperContents.of(opened), folder, check, suffixes, earlier)
    listing.unlink(missing_ok=True)
    return written


def write_contents(
    contents: PaperContents,
    folder: Path,
    check: Callable[..., Output],
    suffixes: Sequence[str] = FORMATS,
    earlier: Set[str] = frozenset(),
) -> list[Path]:
    """`check` takes a path and its `content`, and refuses if that may not be replaced."""
    files = dict(_files(contents, suffixes))
    outputs = {check(folder / name, content=content): content for name, content in files.items()}
    write_set(outputs, hashlib.sha256(repr(list(_files(contents, ["md"]))).encode()).hexdigest(), set(earlier))
    return [folder / name for name in files]


def _files(contents: PaperContents, suffixes: Sequence[str]) -> Iterator[tuple[str, str | bytes]]:
    captions = [f"{name}: {chart.title}. {chart.caption}" for name, chart in contents.charts.items()]
    for suffix in suffixes:
        if suffix in ("svg", "pdf"):
            yield from ((f"{name}.{suffix}", as_bytes(chart, suffix)) for name, chart in contents.charts.items())
            if diagram := contents.diagram:
                yield f"wiring.{suffix}", diagram.svg() if suffix == "svg" else as_bytes(diagram, suffix)
            continue
        for name, table in contents.tables.items():
            yield f"{name}.{suffix}", _written(table, name, suffix)
        if suffix == "csv":
            yield from ((f"{name}.csv", to_csv(table.rows)) for name, table in contents.scores.items())
        else:
            paragraph = markup.latex_paragraph if suffix == "tex" else lambda text: markup.markdown_text(text) + "\n"
            yield f"methods.{suffix}", paragraph(contents.methods)
            yield f"figure-captions.{suffix}", "\n".join(map(paragraph, captions))


def _written(table: PrintedTable, name: str, suffix: str) -> str:
    if suffix == "tex":
        return markup.latex_table(table, name)
    return markup.markdown_table(table) if suffix == "md" else to_csv(table.records())
