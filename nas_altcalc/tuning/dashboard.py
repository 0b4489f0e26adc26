"""Serving the Optuna dashboard for a run, on loopback only."""

from collections.abc import Callable
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

import optuna_dashboard

from nas_altcalc.errors import InputError
from nas_altcalc.files import PathLike
from nas_altcalc.tuning.run_folder import open_run

HOST = "127.0.0.1"


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        """The page polls every few seconds, which would fill the terminal."""


def dashboard(run: PathLike, *, port: int = 8080, ready: Callable[[str], None] = print) -> None:
    """Serve until interrupted. `ready` is given the study's address; port 0 takes any free port."""
    opened = open_run(run)
    study_id = opened.storage.get_study_id_from_name(opened.record["study"])
    try:
        server = make_server(HOST, port, optuna_dashboard.wsgi(opened.storage), _Server, _QuietHandler)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on port {port}: {error}. Choose another with --port.") from error
    with server:
        ready(f"http://{HOST}:{server.server_port}/dashboard/studies/{study_id}")
        server.serve_forever()
