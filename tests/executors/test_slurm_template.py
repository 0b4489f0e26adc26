"""The Slurm template, with stand-ins for Slurm and for Ray that only say how they were called."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support import ROOT

STAND_INS = {
    "srun": 'while [[ $1 == --* ]]; do shift; done; exec "$@"',
    "scontrol": '[[ $2 == node ]] && echo NodeAddr=$3 || printf "a\\nb\\n"',
    "getent": "echo 192.0.2.1",
    "ray": 'echo "$* guarded=$(cat "$HOME/ray_bootstrap_config.yaml")" >> "$CALLS"; echo Ray runtime started',
    "nas-altcalc": 'echo "$* in $HOME"',
}


def test_the_head_is_kept_from_the_metadata_addresses_and_ray_counts_the_cpus(tmp_path):
    for name, body in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.defpath])
    variables = {"PATH": path, "HOME": str(tmp_path), "TMPDIR": str(tmp_path), "CALLS": str(tmp_path / "calls")}
    variables |= {"SLURMD_NODENAME": "a", "SLURM_JOB_NODELIST": "a,b"}
    done = subprocess.run(
        ["bash", ROOT / "cluster/search.sbatch", "s.yaml"], env=variables, capture_output=True, text=True
    )
    head, worker = (tmp_path / "calls").read_text().splitlines()
    assert "--head" in head and head.endswith("guarded={}") and "--num-cpus" not in head + worker
    assert done.stdout == f"search s.yaml --address 192.0.2.1:6379 in {tmp_path}\n"
