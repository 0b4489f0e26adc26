import os
import tempfile

import pytest

from nas_altcalc.files.hdf5 import check_once


@pytest.mark.parametrize("folder", ["private", "open to all", "a link", "another user's"])
def test_a_stamp_counts_only_where_nobody_else_could_have_left_it(tmp_path, monkeypatch, folder):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (data := tmp_path / "data").touch()
    checks = []
    check_once(data, "whole", lambda: checks.append(1))
    (stamps,) = tmp_path.glob("nas-altcalc-checked-*")
    if folder == "open to all":
        stamps.chmod(0o777)
    elif folder == "a link":
        stamps.symlink_to(stamps.rename(tmp_path / "elsewhere"))
    elif folder == "another user's":
        stamps.rename(tmp_path / f"nas-altcalc-checked-{(user := os.getuid() + 1)}")
        monkeypatch.setattr(os, "getuid", lambda: user)
    check_once(data, "whole", lambda: checks.append(1))
    assert len(checks) == (1 if folder == "private" else 2)
