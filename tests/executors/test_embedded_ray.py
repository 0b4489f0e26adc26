import ipaddress
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from nas_altcalc.executors.ray.embedded import GUARDS, guarded
from tests.executors.live import LiveSearch, faulty
from tests.support import tiny


def assert_guards_hold():
    home = os.environ["HOME"]
    with guarded() as scratch:
        assert os.environ["RAY_USAGE_STATS_ENABLED"] == os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
        assert Path("~/ray_bootstrap_config.yaml").expanduser().read_text() == "{}\n"
        assert Path.home() == scratch != Path(home)
    assert os.environ["HOME"] == home


def test_the_guards_are_set_and_then_taken_back(monkeypatch):
    for name in GUARDS:
        monkeypatch.delenv(name)
    assert_guards_hold()
    assert GUARDS.keys().isdisjoint(os.environ)


def test_ray_is_not_imported_before_the_guards_are_set():
    program = "import sys, nas_altcalc.cli, nas_altcalc.commands.search\nprint('ray' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "False\n"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_two_searches_in_one_process_stay_on_loopback_and_out_of_the_home(tmp_path):
    assert_guards_hold()  # never start Ray if they do not
    (home := tmp_path / "home").mkdir()
    space = tiny(training={"dropout": [0.1, 0.2]})
    program = (
        "import json, nas_altcalc\n"
        f"for trials in (1, 2): nas_altcalc.search({space!r}, 'run', trials=trials)\n"
        "print(json.dumps([row['state'] for row in nas_altcalc.results('run')]))"
    )
    tracing = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,bind,sendto", "-o", "calls"]
    inherited = {name: value for name, value in os.environ.items() if name not in GUARDS}
    done = subprocess.run(
        [*tracing, sys.executable, "-c", program],
        cwd=tmp_path,
        env=inherited | {"HOME": str(home)},
        capture_output=True,
        text=True,
    )
    assert json.loads(done.stdout or "null") == ["COMPLETE"] * 2, done.stderr

    calls = (tmp_path / "calls").read_text()
    found = re.findall(r'(connect|bind|sendto)\(.*?(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', calls)
    assert len(found) > 10
    for call, text in set(found):
        address = ipaddress.ip_address(text.removeprefix("::ffff:"))
        assert address.is_loopback, (call, text)
    assert not list(home.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cpus", "surroundings", "message"),
    [
        (1, faulty("no start"), "ImportError: libexample.so.1"),
        (2, {"SLURM_CPUS_ON_NODE": "1"}, "but the nodes have: 1 CPUs"),
    ],
    ids=["workers crash", "allocation"],
)
def test_a_search_that_can_get_no_worker_says_why(cpus, surroundings, message, tmp_path):
    (tmp_path / "space.yaml").write_text(yaml.safe_dump(tiny(resources={"cpus_per_trial": cpus})))
    with LiveSearch("space.yaml", cwd=tmp_path, env=os.environ | surroundings) as search:
        assert message in search.ends(2)
