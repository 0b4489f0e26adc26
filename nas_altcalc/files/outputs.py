"""Writing the files that a user names with options such as `--out`, without losing anybody's work.

A command replaces a file only if it wrote that file itself, from the same sources, and nobody has changed it since.
It knows such a file by a receipt in a hidden folder beside it.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from nas_altcalc.files import PathLike
from nas_altcalc.files.writing import remove_abandoned, replacing, write_json
from nas_altcalc.messages import InputError

Content = str | bytes
RECEIPTS = ".nas-altcalc"
_MAX_HASHED_BYTES = 2**28  # nobody edits a larger file, and its size and time tell it from another


class Receipt(NamedTuple):
    command: str
    sources: str  # a hash, so that a folder that is passed on gives no path away
    content: str  # the file's signature
    edition: str  # identifies the results that a set of files shows


@dataclass(frozen=True)
class Output:
    """A path that `check_output` has approved."""

    path: Path
    command: str
    sources: str
    inputs: tuple[Path, ...]
    force: bool
    edition: str = ""

    def check(self, content: Content | None = None) -> None:
        """Raise if writing would lose a file. One that already holds `content` is not lost."""
        path, receipt = self.path, _receipt_of(self.path)
        if path.is_dir():
            raise InputError(f"{path} is a folder. Give the name of a file to write.")
        nearest = next(parent for parent in path.absolute().parents if parent.exists())
        if not nearest.is_dir():
            raise InputError(f"Cannot write {path}: {nearest} is a file. Choose another name.")
        if any(_same_file(path, other) or (_lies_in(path, other) and not receipt) for other in self.inputs):
            raise InputError(f"{path} is one of this command's inputs or other outputs. Choose another name.")
        if path.exists() and not path.is_file():
            raise InputError(f"{path} exists and is not a plain file. Choose another name.")
        if self.force or not (path.exists() and path.stat().st_size) or _holds(path, content):
            return
        if receipt is None or receipt.command != self.command:
            reason = f"is not known to come from `{self.command}`"
        elif receipt.content != _signature(path):
            reason = f"has been changed since `{self.command}` wrote it"
        elif receipt.sources != self.sources:
            reason = "was made from another run, model or input"
        else:
            return
        raise InputError(f"{path} exists and {reason}. Choose another name, or give --force to replace it.")

    def write(self, content: Content) -> None:
        self.check(content)  # again, since the work may have taken long
        with replacing(self.path) as temporary:
            temporary.write_bytes(_encoded(content))
        self.record()

    def write_json(self, content: Any) -> None:
        self.write(json.dumps(content, indent=2, ensure_ascii=False) + "\n")

    def record(self) -> None:
        """Write the file's receipt. Call this after writing the file by other means than `write`."""
        receipt = Receipt(self.command, self.sources, _signature(self.path), self.edition)
        with suppress(OSError):  # the output is whole, and without its receipt it is only safer
            write_json(_receipt_path(self.path), receipt._asdict())


def check_output(
    path: PathLike,
    command: str,
    sources: Iterable[object],
    *,
    inputs: Iterable[object] = (),
    force: bool = False,
    content: Content | None = None,
) -> Output:
    """Refuse a `path` at which writing would lose a file. Call it before the work that the output takes.

    `sources` are what the output is made from. A `Path` is recorded relative to the output, so that a project can
    move, and anything else by its text. `inputs` are further paths that are read. Both may contain None.
    """
    path = Path(path)
    sources = [source for source in sources if source is not None]
    folder = path.parent.resolve()
    names = [os.path.relpath(name.resolve(), folder) if isinstance(name, Path) else str(name) for name in sources]
    read = [source for source in sources if isinstance(source, Path)]
    read += [Path(other) for other in inputs if isinstance(other, str | os.PathLike)]
    output = Output(path, command, hashlib.sha256(json.dumps(names).encode()).hexdigest(), tuple(read), force)
    output.check(content)
    remove_abandoned(path.parent)
    return output


def write_set(outputs: Mapping[Output, Content], edition: str, unreceipted: Iterable[str] = ()) -> None:
    """Write files into one folder, and remove those that their command wrote there for another `edition`.

    `unreceipted` names more files of that command. Whatever is refused is refused before anything is written.
    """
    first = next(iter(outputs))
    written = {output.path.name for output in outputs}
    folder = first.path.parent
    receipts = {file.stem: _receipt_of(folder / file.stem) for file in (folder / RECEIPTS).glob("*.receipt")}
    current = {name for name, receipt in receipts.items() if receipt and receipt.edition == edition}
    earlier = {name for name, receipt in receipts.items() if receipt and receipt.command == first.command}
    names = earlier.union(unreceipted) - current - written
    stale = [file for file in sorted(folder.glob("*")) if file.name in names]
    for file in stale:
        try:
            replace(first, path=file).check()
        except InputError as error:
            raise InputError(f"{file} shows earlier results, and would be removed.\n{error}") from error
    for output, content in outputs.items():
        replace(output, edition=edition).write(content)
    for file in stale:
        file.unlink()
        _receipt_path(file).unlink(missing_ok=True)


def _receipt_path(path: Path) -> Path:
    return path.parent / RECEIPTS / f"{path.name}.receipt"


def _receipt_of(path: Path) -> Receipt | None:
    try:
        return Receipt(**json.loads(_receipt_path(path).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def _signature(path: Path) -> str:
    status = path.stat()
    if status.st_size > _MAX_HASHED_BYTES:
        return f"{status.st_size} {status.st_mtime_ns}"
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _encoded(content: Content) -> bytes:
    return content.encode() if isinstance(content, str) else content


def _holds(path: Path, content: Content | None) -> bool:
    return content is not None and _signature(path) == hashlib.sha256(_encoded(content)).hexdigest()


def _same_file(first: Path, second: Path) -> bool:
    return first.samefile(second) if first.exists() and second.exists() else first.resolve() == second.resolve()


def _lies_in(file: Path, folder: Path) -> bool:
    return file.exists() and file.resolve().is_relative_to(folder.resolve())
