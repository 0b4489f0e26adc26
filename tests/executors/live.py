"""A search in a process of its own, to be watched and broken."""

import os
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from nas_altcalc.runs import open_run
from tests.support import COMMAND, ROOT, heed_ctrl_c

PATIENCE = 300  # seconds: only a hang takes so long


def wait_for(condition):
    """Gives the first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.3)
    return value


def faulty(fault):
    """The environment in which Ray's workers have this fault."""
    folders = [str(Path(__file__).with_name("faulty_node")), str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"FAULT": fault, "PYTHONPATH": os.pathsep.join(folders)}


def trials_in(folder):
    """By number; none before the search has begun."""
    if not Path(folder, "run.json").exists():
        return {}
    return {trial.number: trial for trial in open_run(folder).trials()}


class LiveSearch:
    """In a session of its own, by which every process that it starts can be found, orphans too."""

    def __init__(self, *arguments, **options):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [*COMMAND, "search", *map(str, arguments)],
            stdout=self._log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            preexec_fn=heed_ctrl_c,
            **options,
        )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        self._log.close()

    @property
    def output(self):
        return Path(self._log.name).read_text()

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.NoSuchProcess, ProcessLookupError):
                if os.getsid(process.pid) == self.process.pid and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def until(self, condition):
        def met():
            ended = self.process.poll() is not None
            value = condition()
            assert value or not ended, self.output
            return value

        return wait_for(met)

    @contextmanager
    def frozen_when(self, condition):
        """The driver stands still in the block, so `condition` still holds however slow the machine is."""

        def caught():
            self.process.send_signal(signal.SIGSTOP)
            if not (value := condition()):
                self.process.send_signal(signal.SIGCONT)
            return value

        try:
            yield self.until(caught)
        finally:
            self.process.send_signal(signal.SIGCONT)

    def send(self, number):
        """A terminal sends Ctrl-C to the whole group; `kill` reaches the driver alone."""
        (os.killpg if number == signal.SIGINT else os.kill)(self.process.pid, number)

    def ends(self, code=0):
        assert self.process.wait(PATIENCE) == code, f"Exit code {self.process.returncode}.\n{self.output}"
        assert "Traceback" not in self.output, self.output
        wait_for(lambda: not self.processes())
        return self.output
