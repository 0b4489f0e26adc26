"""The example of docs/extending.md, for tests to register."""

import re
from pathlib import Path

import pytest

from nas_altcalc.routing import registry

_PAGE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text().partition("## A cell or a merge")[2]
EXAMPLE, MATRIX_CELL, EXAMPLE_TEST, DECODER, HOST_MODEL, TASK = re.findall(r"```python\n(.*?)```", _PAGE, re.DOTALL)
EXAMPLE_SPACE, TASK_SPACE = re.findall(r"```yaml\n(.*?)```", _PAGE, re.DOTALL)
OWN = {"architecture": {"channels": 2, "cell": "minimal_gru"}, "routing": {"attention": "merged", "merge": "soft_max"}}


@pytest.fixture
def run_source(tmp_path, monkeypatch):
    """Imports some source as a file of its own, and gives its names. What it registers ends with the test."""
    from nas_altcalc.cli import imports

    monkeypatch.setattr(registry, "_registered", {})
    monkeypatch.setattr(imports, "imported", [])

    def run(source):
        (path := tmp_path / f"source_{len(imports.imported)}.py").write_text(source)
        return imports.import_file(path)

    return run
