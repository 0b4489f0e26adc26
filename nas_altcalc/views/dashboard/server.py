"""Serving the Optuna dashboard for a run: on loopback, read-only, and with a note on each trial's page."""

import json
import re
import zlib
from collections.abc import Callable, Iterable
from http import HTTPStatus
from socketserver import ThreadingMixIn
from threading import Lock
from typing import Any
from urllib.parse import parse_qs
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server
from wsgiref.types import StartResponse, WSGIEnvironment

from nas_altcalc.files import PathLike
from nas_altcalc.messages import InputError
from nas_altcalc.routing.diagram import wiring_diagram
from nas_altcalc.runs import Run, open_run
from nas_altcalc.searching.ranking import objective_names
from nas_altcalc.verdict.looks import Looks
from nas_altcalc.views.dashboard.script import patched_script
from nas_altcalc.views.dashboard.study import EffectiveChoices, ShownStudy
from nas_altcalc.views.rows import to_csv

HOST = "127.0.0.1"
# Any port, since a tunnel may change it. Another name means that a web page has pointed its own at this machine.
_LOCAL_HOSTS = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)


def dashboard(run: PathLike, *, port: int = 8080, ready: Callable[[str], None] = print) -> None:
    """Serve until interrupted. `ready` is given the study's address; port 0 takes any free port."""
    application = Dashboard(open_run(run))
    try:
        server = make_server(HOST, port, application, _Server, _QuietHandler)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on port {port}: {error}. Choose another with --port.") from error
    with server:
        ready(f"http://{HOST}:{server.server_port}/dashboard/studies/0")
        server.serve_forever()


class Dashboard:
    """A WSGI application around Optuna's, which only ever gets a `ShownStudy` in memory."""

    def __init__(self, run: Run) -> None:
        self._lock = Lock()
        self._watch(run)

    def __call__(self, environ: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        path = environ["PATH_INFO"].rstrip("/")
        if not _LOCAL_HOSTS.fullmatch(environ.get("HTTP_HOST", "")):
            return _refuse(respond, HTTPStatus.FORBIDDEN, f"Open the dashboard as {HOST} or localhost.")
        if environ["REQUEST_METHOD"] not in ("GET", "HEAD"):
            return _refuse(respond, HTTPStatus.FORBIDDEN, "This dashboard is read-only: only the search writes.")
        if path == "/static/bundle.js":
            return _send(respond, "text/javascript", patched_script(self._objectives))
        study = self._study()
        wiring = re.fullmatch(r"/wiring/(\d{1,9})\.svg", path)
        if wiring:
            if int(wiring[1]) not in study.trials:
                return _refuse(respond, HTTPStatus.NOT_FOUND, f"There is no trial {wiring[1]}.")
            with self._lock, self._run.reading():
                diagram = wiring_diagram(study.trials[int(wiring[1])].candidate.config)
            return _send(respond, "image/svg+xml", diagram.svg())
        if path == "/csv/0":
            chosen = parse_qs(environ.get("QUERY_STRING", "")).get("trial_ids", [""])[0]
            rows = [row for row in study.rows if not chosen or str(row["number"]) in chosen.split(",")]
            return _send(respond, "text/csv", to_csv(rows), ("Content-Disposition", "attachment; filename=trials.csv"))
        if path == "/api/studies/0" and environ["REQUEST_METHOD"] == "GET":
            return _send(respond, "application/json", json.dumps(_served(study, environ)))
        if path == "/api/studies/0/param_importances":
            return _send(respond, "application/json", json.dumps({"param_importances": [study.importances()]}))
        return study.application(environ, respond)

    def _watch(self, run: Run) -> None:
        with run.reading():
            run.trials()  # a damaged ledger is refused before the server starts
            self._choices, self._objectives = EffectiveChoices(run.space), objective_names(run)
        self._run = run
        self._latest: tuple[object, ShownStudy] | None = None

    def _study(self) -> ShownStudy:
        """Return the present study. It takes a fit, so it is made anew only when the run has changed."""
        with self._lock:
            now = open_run(self._run.path)
            if now.record != self._run.record:  # a new start may have a new space
                self._watch(now)
            with self._run.reading():
                trials, looks = self._run.trials(), Looks.of(self._run.path)
                state = looks, [(trial.number, trial.state, trial.histories) for trial in trials]
                if self._latest is None or self._latest[0] != state:
                    self._latest = state, ShownStudy(self._run, trials, looks, self._choices)
            return self._latest[1]


def _served(study: ShownStudy, environ: WSGIEnvironment) -> dict[str, Any]:
    """Return Optuna's answer, with the notes added, and with the run's best trial in place of the luckiest."""
    answer = json.loads(b"".join(study.application(environ | {"QUERY_STRING": ""}, lambda *_: None)))
    shown = {trial["number"]: trial for trial in answer["trials"] if trial["number"] in study.trials}
    for number, trial in shown.items():
        trial["note"] = {"version": zlib.crc32(study.notes[number].encode()), "body": study.notes[number]}
        for param in trial["params"]:
            if param["distribution"]["type"] == "FloatDistribution":
                param["param_external_value"] = f"{param['param_internal_value']:.4g}"
        trial["fixed_params"] = trial["params"]  # which the page of a paused trial shows
    return answer | {"trials": list(shown.values()), "best_trials": [shown[trial.number] for trial in study.best]}


def _refuse(respond: StartResponse, status: HTTPStatus, reason: str) -> list[bytes]:
    respond(f"{status.value} {status.phrase}", [("Content-Type", "application/json")])
    return [json.dumps({"reason": reason}).encode()]


def _send(respond: StartResponse, kind: str, body: str, *headers: tuple[str, str]) -> list[bytes]:
    respond("200 OK", [("Content-Type", f"{kind}; charset=utf-8"), *headers])
    return [body.encode()]


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        """The page polls every few seconds, which would fill the terminal."""
