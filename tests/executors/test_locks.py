"""Run folders on storage that has no `flock`."""

import errno
import fcntl
import os
import socket
from unittest.mock import Mock

import pytest

from nas_altcalc import InputError, results, search
from nas_altcalc.commands import search as command
from nas_altcalc.files import writing
from nas_altcalc.files.writing import claiming
from tests.pretend import PretendExecutor
from tests.support import tiny


@pytest.fixture(autouse=True, params=[errno.ENOSYS, errno.ENOLCK], ids=errno.errorcode.get)
def _no_flock(request, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", Mock(side_effect=OSError(request.param, os.strerror(request.param))))
    monkeypatch.setattr(writing, "LEASE_SECONDS", 1)


def test_a_requeued_search_takes_over_from_a_dead_host(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(command, "choose_executor", lambda *_: PretendExecutor())
    with claiming(tmp_path, "search"):
        marker = (tmp_path / ".lock.lease").read_text()
    assert socket.gethostname() in marker
    for name in (".lock", ".lock.lease", ".study.journal.lock.lease"):
        (tmp_path / name).write_text(marker.replace(socket.gethostname(), "another-host"))
    assert [row["state"] for row in results(search(tiny(), tmp_path))] == ["COMPLETE"]
    assert "still alive" in caplog.text


def test_a_live_holder_is_never_displaced(tmp_path):
    with claiming(tmp_path, "search"), pytest.raises(InputError, match="Another search"), claiming(tmp_path, "search"):
        pass
