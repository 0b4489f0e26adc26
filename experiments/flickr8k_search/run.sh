#!/usr/bin/env bash
# The whole path on Flickr8k: prepare, search, export, train, evaluate. Run it again to resume.
# DATA holds Flickr8k.token.txt, the three Flickr_8k.*Images.txt lists and features.npz.
set -euo pipefail
[ $# -eq 2 ] || { echo "usage: run.sh DATA WORK" >&2; exit 2; }
data=$1 work=$2 here=$(dirname "$0")

nas-altcalc prepare --captions "$data/Flickr8k.token.txt" --features "$data/features.npz" \
    --train-list "$data/Flickr_8k.trainImages.txt" --val-list "$data/Flickr_8k.devImages.txt" \
    --test-list "$data/Flickr_8k.testImages.txt" -o "$work/flickr8k.h5"
nas-altcalc search "$here/space.yaml" --out "$work/run" --set "data=$work/flickr8k.h5"
nas-altcalc results "$work/run" --csv > "$work/trials.csv"
nas-altcalc export "$work/run" -o "$work/best.yaml"
nas-altcalc train "$work/best.yaml" --out "$work/model"
nas-altcalc evaluate "$work/model" --split test --beam 3 --json | tee "$work/test_scores.json"
