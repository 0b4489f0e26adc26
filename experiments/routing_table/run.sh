#!/usr/bin/env bash
# Trains a space's whole grid and writes its table. Further arguments go to `search`.
# Run it again to resume from RUN.
#   run.sh table.yaml flickr8k.h5 runs/table flickr8k.csv
set -euo pipefail
[ $# -ge 4 ] || { echo "usage: run.sh SPACE DATA.h5 RUN TABLE.csv [ARGUMENT...]" >&2; exit 2; }
space=$1 data=$2 run=$3 table=$4

nas-altcalc search "$space" --out "$run" --set "data=$data" "${@:5}"
nas-altcalc results "$run" --epochs --csv > "$table.partial"
mv "$table.partial" "$table"
