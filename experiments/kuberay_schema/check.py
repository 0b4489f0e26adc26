"""Checks cluster/rayjob.yaml against KubeRay's own schema, in each release named.

    git clone https://github.com/ray-project/kuberay
    python experiments/kuberay_schema/check.py kuberay v1.5.0 v1.5.1 v1.7.0 > experiments/kuberay_schema/results.json

An unknown field counts as an error, as it does for `kubectl apply`. The operator's own checks, in Go, are not run.
"""

import argparse
import json
import subprocess
from pathlib import Path
from typing import Any

import jsonschema
import yaml

DEFINITION = "ray-operator/config/crd/bases/ray.io_rayjobs.yaml"
TEMPLATE = Path(__file__).parents[2] / "cluster" / "rayjob.yaml"


def closed(schema: dict[str, Any]) -> dict[str, Any]:
    if "properties" in schema:
        schema["additionalProperties"] = False
    for part in (*schema.get("properties", {}).values(), schema.get("items"), schema.get("additionalProperties")):
        if isinstance(part, dict):
            closed(part)
    return schema


def errors(repository: Path, release: str) -> list[str]:
    text = subprocess.check_output(["git", "-C", repository, "show", f"{release}:{DEFINITION}"])
    [version] = (
        version for version in yaml.load(text, yaml.CSafeLoader)["spec"]["versions"] if version["name"] == "v1"
    )
    validator = jsonschema.Draft4Validator(closed(version["schema"]["openAPIV3Schema"]))
    return [
        f"{error.json_path}: {error.message}" for error in validator.iter_errors(yaml.safe_load(TEMPLATE.read_text()))
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", type=Path)
    parser.add_argument("releases", nargs="+")
    arguments = parser.parse_args()
    print(json.dumps({release: errors(arguments.repository, release) for release in arguments.releases}, indent=2))
