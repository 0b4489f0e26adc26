#!/usr/bin/env bash
# A search on Slurm. docs/performance.md says where it has been run.
#
#     sbatch cluster/search.sbatch /shared/space.yaml --out /shared/runs/mine
#
# Submit it from the environment that has nas-altcalc. After a time limit, submit the same line again.
#SBATCH --job-name=nas-altcalc
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --time=2-00:00:00
# Ray's ports are fixed, so the nodes must be this job's alone. That gives it all their CPUs, but not their memory.
#SBATCH --exclusive
#SBATCH --mem=0
# A pre-empted job starts again, and the search resumes. The loss of any node but the first does not end the job.
#SBATCH --requeue
#SBATCH --no-kill
#SBATCH --open-mode=append
set -euo pipefail

# Ray listens on the cluster's network, so only this job's processes get the token.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token
export RAY_USAGE_STATS_ENABLED=0
export RAY_py_gcs_connect_timeout_s=300   # imports from network storage are slow
export RAY_prestart_worker_first_driver=0 # or workers that cannot start would hang the search in silence
export PYTHONUNBUFFERED=1

# A Ray head asks three cloud metadata addresses where it runs, unless its home holds this file. Trials get the real home.
ray_home=$(mktemp -d)
echo '{}' > "$ray_home/ray_bootstrap_config.yaml"
PYTHONUSERBASE=$(python -m site --user-base || true)
export PYTHONUSERBASE NAS_ALTCALC_REAL_HOME=$HOME

# A step gets all of its node's CPUs, which Ray then counts for itself.
on() { srun --nodes=1 --ntasks=1 --whole --overlap --cpu-bind=none --input=none --nodelist="$1" "${@:2}"; }
first_outside_address() { awk '$1 ~ /^[0-9.]+$/ && $1 !~ /^127\./ && !found++ { print $1 } END { exit !found }'; }

# Debian resolves a node's own name to 127.0.1.1, so the other nodes are asked as well.
address_of() {
    local name
    name=$(scontrol show node "$1" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')
    { getent ahostsv4 "$name" || true; } | first_outside_address ||
        { srun --overlap --input=none getent ahostsv4 "$name" || true; } | first_outside_address ||
        on "$1" hostname -I | first_outside_address
}

# Runs Ray on a node, in a home, until the job ends. It prints a line once Ray is up, and logs the rest.
ray_on() {
    on "$1" env HOME="$2" ray start --block "${@:3}" 2>&1 | while IFS= read -r line; do
        echo "$1: $line" >&2
        if [[ $line == *"Ray runtime started"* ]]; then echo up; fi
    done
}

declare -A news # by node, the file descriptor on which its line arrives
await() { read -r -t 900 -u "${news[$1]}" || { echo "error: Ray did not start on $1." >&2 && exit 1; }; }

head=$SLURMD_NODENAME # the node that runs this script, and the search's driver
head_address=$(address_of "$head")
exec {descriptor}< <(ray_on "$head" "$ray_home" --head --node-ip-address="$head_address" --port=6379 \
    --include-dashboard=false)
news[$head]=$descriptor
await "$head"

workers=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | grep -vxF "$head" || true)
for node in $workers; do
    exec {descriptor}< <(ray_on "$node" "$HOME" --address="$head_address:6379" --node-ip-address="$(address_of "$node")")
    news[$node]=$descriptor
done
for node in $workers; do await "$node"; done

# Slurm ends Ray with the job. To run `doctor` or `confirm` instead, submit with NAS_ALTCALC_COMMAND set to it.
exec nas-altcalc "${NAS_ALTCALC_COMMAND:-search}" "$@" --address "$head_address:6379"
