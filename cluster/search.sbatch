#!/usr/bin/env bash
# A search on Slurm. Written from Ray's Slurm guide, and NOT RUN on a real cluster.
#
#     sbatch cluster/search.sbatch /shared/space.yaml --out /shared/runs/mine
#
# Submit it from the environment that has nas-altcalc. After a time limit, submit the same line again.
#SBATCH --job-name=nas-altcalc
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gpus-per-task=4
#SBATCH --time=2-00:00:00
# A pre-empted job starts again, and the search resumes.
#SBATCH --requeue
#SBATCH --open-mode=append
# `ray symmetric-run` ends by stopping all of your Ray processes on its nodes, so they must be this job's alone.
#SBATCH --exclusive
set -euo pipefail

head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p):6379

# Ray listens on the cluster's network, so only this job's processes get the token.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token
export RAY_USAGE_STATS_ENABLED=0
export RAY_SYMMETRIC_RUN_CLUSTER_WAIT_TIMEOUT=300 # seconds: imports from network storage are slow

# Every node starts Ray, and the head alone runs the command after `--`.
srun --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    ray symmetric-run --address "$head" --min-nodes "$SLURM_JOB_NUM_NODES" \
    --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="$SLURM_GPUS_PER_TASK" \
    -- nas-altcalc search "$@" --address "$head"
