#!/usr/bin/env bash
# Run a job on a Slurm allocation of any number of nodes, which share your home folder. From the environment that has
# `orchestrator`:
#     orchestrator fetch my_job.yaml
#     sbatch --nodes=4 jobs/sweep.sbatch my_job.yaml
#SBATCH --job-name=steering --ntasks-per-node=1 --cpus-per-task=16 --gpus-per-node=2 --time=12:00:00
#SBATCH --requeue --signal=B:TERM@60
set -euo pipefail
export HF_HUB_OFFLINE=1
if ((SLURM_JOB_NUM_NODES == 1)); then
    exec orchestrator submit "$@"
fi

# Ray gets a home of its own. Without the file in it, its dashboard asks cloud metadata addresses where it is.
home=$(mktemp -d "$HOME/.steering-ray.XXXXXX")
trap 'kill $(jobs -p) 2>/dev/null || true; wait; rm -rf "$home"' EXIT
echo '{}' >"$home/ray_bootstrap_config.yaml"
python -c 'import secrets; print(secrets.token_hex(32), end="")' >"$home/token"
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN_PATH=$home/token
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9
export XDG_CACHE_HOME=${XDG_CACHE_HOME:-$HOME/.cache}

ip_of() { getent ahostsv4 "$1" | awk 'NR == 1 {print $1}'; }
start() {
    srun --overlap --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --nodelist="$1" \
        env HOME="$home" ray start --block --node-ip-address="$(ip_of "$1")" \
        --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}" "${@:2}" >/dev/null &
}

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((20000 + SLURM_JOB_ID % 10000))
address=$(ip_of "${nodes[0]}"):$port
start "${nodes[0]}" --head --port="$port" --temp-dir="/tmp/ray-$SLURM_JOB_ID"
until ray health-check --address="$address" 2>/dev/null; do
    kill -0 $!  # Give up if the head has ended.
    sleep 1
done
for node in "${nodes[@]:1}"; do
    start "$node" --address="$address"
done

orchestrator submit "$@" --address="$address" &
submit=$!
trap 'kill $submit; wait $submit' TERM
wait $submit
