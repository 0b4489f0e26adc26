"""`--import`: running a file of the user's that registers cells, merges or tasks."""

import sys
import traceback
from pathlib import Path
from types import ModuleType

from nas_altcalc.messages import InputError

imported: list[Path] = []  # the commands that are offered as next steps name them too


def import_file(path: Path) -> ModuleType:
    name, source = f"imported_{len(imported)}", str(path.resolve())  # the file's own name might be a library's
    content = path.read_bytes()
    sys.modules[name] = module = ModuleType(name)
    module.__file__ = source
    try:
        exec(compile(content, source, "exec"), vars(module))  # cached bytecode might be older than the hashed source
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == source]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise InputError(f"{place}: {type(error).__name__}: {error}") from error
    imported.append(path)
    return module
