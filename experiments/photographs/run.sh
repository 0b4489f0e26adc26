#!/usr/bin/env bash
# From a folder of photographs to captions, with no step outside nas-altcalc. Downloads facebook/dinov2-small once.
# DATA holds Flickr8k's captions.txt, and any number of its photographs under images/.
set -euo pipefail
[ $# -eq 2 ] || { echo "usage: run.sh DATA WORK" >&2; exit 2; }
data=$1 work=$2 here=$(dirname "$0")

nas-altcalc prepare --captions "$data/captions.txt" --images "$data/images" --word-threshold 1 -o "$work/photos.h5"
nas-altcalc train "$here/config.yaml" --data "$work/photos.h5" --out "$work/model"
nas-altcalc evaluate "$work/model" --out "$work/evaluated.json" --json > "$work/test_scores.json"
nas-altcalc caption "$work/model" "$data/images" --attention "$work/attention" --json > "$work/captioned.json"

# A photograph should get the caption that its stored features got.
python - "$work" <<'PYTHON' | tee "$work/summary.json"
import json, sys
from pathlib import Path

work = Path(sys.argv[1])
evaluated, captioned = (
    {Path(row["image_id"]).name: row["caption"] for row in json.loads((work / name).read_bytes())}
    for name in ("evaluated.json", "captioned.json")
)
summary = {
    "captioned": len(captioned),
    "attention_pictures": len(list(work.glob("attention/*.svg"))),
    "test_photographs": len(evaluated),
    "with_the_caption_that_evaluate_gave": sum(captioned[name] == text for name, text in evaluated.items()),
}
print(json.dumps(summary, indent=2))
PYTHON
