"""Starting a private Ray that opens no connection off this machine.

Left alone, a Ray head asks three cloud metadata addresses where it runs (even with usage statistics off),
finds its own address by a route to a public DNS server, and listens there without authentication.
"""

import logging
import os
import secrets
import site
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from nas_altcalc.executors.hardware import cuda_problem, usable_cpus
from nas_altcalc.messages import InputError

GUARDS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_REAL_HOME = "NAS_ALTCALC_REAL_HOME"
_DEFAULTS = {
    # Ray would make a token in each scratch home, yet remembers its first for as long as the process lives.
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    "RAY_worker_niceness": "0",  # at Ray's 15, any other busy program starves the trials
    "RAY_prestart_worker_first_driver": "0",  # or workers that cannot start would hang `ray.init` for ever
}
_LONGEST_TEMPORARY_FOLDER = 20  # Ray adds about 85 characters, and a socket's path may have 103


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def guarded() -> Iterator[Path]:
    """Apply the settings under which Ray stays on loopback. Yield the scratch folder that is its home meanwhile."""
    # Ray has no public way to tell what it read at its import: `ray.util.get_node_ip_address` would tell by
    # opening the very socket that is to be avoided. Should this name go, the default is to refuse.
    if "ray" in sys.modules and getattr(sys.modules.get("ray._private.ray_constants"), "ENABLE_RAY_CLUSTER", True):
        raise InputError(
            "Ray was imported with its default network settings, under which it listens on every interface. "
            "Set RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 before `import ray`, or import it after the search."
        )
    short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TEMPORARY_FOLDER
    with tempfile.TemporaryDirectory(prefix="nas", dir=None if short else "/tmp", ignore_cleanup_errors=True) as home:
        # Ray skips the metadata addresses when this file exists.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        homes = {"HOME": home, _REAL_HOME: str(Path.home()), "PYTHONUSERBASE": site.getuserbase()}
        defaults = {name: os.environ.get(name, value) for name, value in _DEFAULTS.items()}
        with environment(GUARDS | homes | defaults):
            yield Path(home)


@contextmanager
def embedded_ray() -> Iterator[Path]:
    """Start a private Ray, and yield the folder of its logs."""
    with guarded() as home:
        import ray

        if ray.is_initialized():
            raise InputError("Ray is already running in this process. Call `ray.shutdown()` first.")
        try:
            ray.init(
                address="local",
                num_cpus=usable_cpus(),
                num_gpus=0 if cuda_problem() else None,  # Ray counts every GPU that the driver lists
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
                object_store_memory=2**27,  # only settings and scores pass through it
                _temp_dir=str(home),
            )
        except Exception as error:  # Ray raises a bare one when its start takes over 30 s
            raise InputError(f"Ray could not start: {error} If the machine is busy, run the command again.") from error
        else:
            yield home / "session_latest" / "logs"
        finally:
            ray.shutdown()


def restore_home() -> None:
    """Give a worker of the embedded Ray the user's real home, for its trials."""
    home = os.environ.get(_REAL_HOME)
    if home:
        os.environ["HOME"] = home
