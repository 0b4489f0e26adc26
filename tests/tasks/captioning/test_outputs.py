"""No command replaces one of its inputs or a file that somebody wrote, and a failed write leaves nothing behind."""

import errno
import os
import resource
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from nas_altcalc import InputError
from nas_altcalc.cli import app
from nas_altcalc.files.outputs import check_output
from nas_altcalc.files.writing import replacing, write_text
from tests.support import ROOT, run_command

WRITERS = {  # each with a name that suits its output
    "describe config.yaml --svg": "wiring.svg",
    "describe config.yaml --latex": "equations.tex",
    "evaluate model --beam 1 --metrics cider -o": "results.json",
    "evaluate model --beam 1 --metrics cider --references-out": "references.json",
    "export run -o": "best.yaml",
    "report run -o": "report",
    "replay table.csv --trials 1 --repeats 1 -o": "plot",
    "prepare --captions captions.csv --features data.h5 --word-threshold 0 -o": "new.h5",
}
OTHERS = ["space.yaml", "config.yaml", "data.h5", "run/run.json", "model/config.yaml", "captions.csv", "paper.tex"]


@pytest.fixture
def stored(tmp_path):
    with chdir(shutil.copytree(ROOT / "tests/stored/format-1", tmp_path / "stored")):
        Path("captions.csv").write_text("image,caption\n" + "".join(f"{n}.jpg,a dog\n" for n in range(8)))
        header, *rows = (ROOT / "experiments/routing_table/flickr8k.csv").read_text().splitlines(keepends=True)
        Path("table.csv").write_text(header + "".join(rows[:27]))
        Path("paper.tex").write_text(r"\documentclass{article}")
        yield


def run(command, out):
    return CliRunner().invoke(app, [*command.split(), out], catch_exceptions=False)


@pytest.mark.parametrize("command", WRITERS)
def test_a_command_replaces_only_its_own_earlier_output(stored, command):
    for other in OTHERS:
        before = Path(other).read_bytes()
        with pytest.raises(InputError, match=f"^{other} (is one of this command's inputs|exists and is not)"):
            run(command, other)
        assert Path(other).read_bytes() == before
    out = Path(WRITERS[command])
    assert run(command, out.name).exit_code == 0
    with out.open() as earlier:
        assert run(command, out.name).exit_code == 0
        assert out.stat().st_ino != os.fstat(earlier.fileno()).st_ino
    out.write_bytes(edited := out.read_bytes() + b"\n")
    with pytest.raises(InputError, match=r"has been changed since .* --force"):
        run(command, out.name)
    assert out.read_bytes() == edited
    assert run(command.replace(" ", " --force ", 1), out.name).exit_code == 0
    assert out.read_bytes() != edited


@pytest.mark.parametrize(
    ("command", "source"),
    [
        ("describe config.yaml --svg", "config.yaml"),
        ("evaluate model --beam 1 --metrics cider -o", "model"),
        ("export run --set training.epochs=7 -o", "run"),
        ("report run -o", "run"),
        ("prepare --captions captions.csv --features data.h5 --word-threshold 0 -o", "captions.csv"),
    ],
)
def test_what_was_made_from_another_source_is_kept(stored, command, source):
    run(command, "made")
    made = Path("made").read_bytes()
    (shutil.copytree if Path(source).is_dir() else shutil.copy)(source, f"other-{source}")
    command = command.replace(f" {source}", f" other-{source}").replace("=7", "=8").replace("--svg", "--latex")
    with pytest.raises(InputError, match=r"made from another .* --force"):
        run(command, "made")
    assert Path("made").read_bytes() == made


@pytest.mark.parametrize(
    ("command", "source"),
    [
        ("describe config.yaml --force --svg", "config.yaml"),
        ("evaluate model --force -o", "model/weights.safetensors"),
        ("export run --force -o", "run/run.json"),
        ("report run --force -o", "run/confirm/looks.json"),
        ("prepare --captions captions.csv --features data.h5 --force -o", "data.h5"),
    ],
)
def test_force_replaces_no_input(stored, command, source):
    with pytest.raises(InputError, match="inputs"):
        run(command, source)


def test_a_project_that_has_moved_still_knows_its_outputs(stored):
    run("export run -o", "best.yaml")
    with chdir(shutil.copytree(".", "../moved")):
        run("export run --set training.epochs=77 -o", "best.yaml")
        assert "epochs: 77" in Path("best.yaml").read_text()


def test_paper_leaves_no_file_of_earlier_results(stored):
    run("paper run --format csv --format md -o", "paper")
    run("paper run --format tex -o", "paper")
    assert {path.suffix for path in Path("paper").glob("verdict.*")} == {".csv", ".md", ".tex"}
    shutil.rmtree("run/confirm")
    Path("paper/notes.md").write_text("Mine.")
    Path("paper/verdict.tex").write_text("Edited.")
    with pytest.raises(InputError, match=r"verdict\.tex shows earlier results"):
        run("paper run --format md -o", "paper")
    assert Path("paper/verdict.md").exists()
    Path("paper/verdict.tex").rename("paper/mine.tex")
    run("paper run --format md -o", "paper")
    assert {path.name for path in Path("paper").glob("[!.]*")} == {
        "leaders.md",
        "key.md",
        "figure-captions.md",
        "methods.md",
        "findings.md",
        "notes.md",
        "mine.tex",
    }


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_an_input_is_known_under_another_name(tmp_path, link):
    (source := tmp_path / "source").write_text("<html>")
    link(out := tmp_path / "page.html", source)
    with pytest.raises(InputError, match="inputs"):
        check_output(out, "report", [source], force=True)


def test_a_space_grown_from_an_export_is_kept(stored):
    run("export run -o", "grown.yaml")
    Path("grown.yaml").write_text(Path("grown.yaml").read_text() + "search: {trials: 5}\n")
    with pytest.raises(InputError, match="has been changed since `export` wrote it"):
        run("export run -o", "grown.yaml")


def test_two_outputs_do_not_share_a_name(stored):
    with pytest.raises(InputError, match="other outputs"):
        run("describe config.yaml --svg both --latex", "both")
    assert not Path("both").exists()


def test_a_file_is_not_taken_for_a_folder(stored):
    with pytest.raises(InputError, match=r"Cannot write space\.yaml/a\.svg: .*space\.yaml is a file"):
        run("describe config.yaml --svg", "space.yaml/a.svg")


def test_a_failed_write_names_the_users_path_and_leaves_the_old_file(tmp_path):
    write_text(path := tmp_path / "out.txt", "old")
    with pytest.raises(OSError) as failure, replacing(path) as temporary:
        temporary.write_text("half")
        raise OSError(errno.ENOSPC, f"cannot write {temporary}")
    assert (failure.value.filename, failure.value.strerror) == (str(path), "No space left on device")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("limit", [2_000, 70_000])  # among the features, and after them
def test_a_disk_that_fills_up_ends_prepare_with_a_message(inputs, limit):
    inputs.prepare()
    inputs.save_features(features=np.ones((4, 4, 1024), "f"))
    before = {file: file.read_bytes() for file in inputs.folder.rglob("*") if file.is_file()}
    done = run_command(
        *("prepare", "--captions", inputs.captions, "--features", inputs.features, "--word-threshold", 0),
        *("-o", inputs.out),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        expect=2,
    )
    assert f"error: {inputs.out}: File too large." in done.stderr
    assert {file: file.read_bytes() for file in inputs.folder.rglob("*") if file.is_file()} == before


def test_what_a_killed_writer_left_is_removed_by_the_next(tmp_path):
    killed = "import os, pathlib, sys\nfrom nas_altcalc.files.writing import replacing\n"
    killed += "with replacing(pathlib.Path(sys.argv[1])) as file: file.touch(); os._exit(1)"
    subprocess.run([sys.executable, "-c", killed, tmp_path / "a.html"], cwd=ROOT)
    with replacing(tmp_path / "b.html") as live:
        live.touch()
        assert len(list(tmp_path.iterdir())) == 2
        check_output(tmp_path / "a.html", "report", [])
        assert list(tmp_path.iterdir()) == [live]
