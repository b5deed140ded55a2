#!/usr/bin/env bash
# Run a job on a Slurm allocation of any number of nodes, which share your home folder. From the environment that has
# `orchestrator`:
#     orchestrator fetch my_job.yaml
#     sbatch --nodes=4 jobs/sweep.sbatch my_job.yaml
#SBATCH --job-name=steering --ntasks-per-node=1 --cpus-per-task=16 --gpus-per-node=2 --mem=128G
#SBATCH --time=12:00:00 --requeue --signal=B:TERM@60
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
PYTHONUSERBASE=$(python -c 'import site; print(site.getuserbase())')  # where `pip install --user` put things
export PYTHONUSERBASE

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
on_one_node=(srun --overlap --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK")

# Another node is asked, since Debian and Ubuntu give a machine's own name the address 127.0.1.1.
ip_of() {
    local other=${nodes[0]}
    [[ $1 != "$other" ]] || other=${nodes[1]}
    "${on_one_node[@]}" --nodelist="$other" env getent ahostsv4 "$1" | awk 'NR == 1 {print $1}'
}

# Ray would count the whole machine's memory, and on a shared node two jobs would both take the same worker ports.
limits=(--num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}" --min-worker-port=0 --max-worker-port=0)
megabytes=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * SLURM_CPUS_PER_TASK))}
if ((megabytes)); then
    limits+=(--memory=$((megabytes * 8 / 10 << 20)) --object-store-memory=$((megabytes / 10 << 20)))
fi

start() {
    local ip
    ip=$(ip_of "$1")
    "${on_one_node[@]}" --nodelist="$1" \
        env HOME="$home" ray start --block --node-ip-address="$ip" "${limits[@]}" "${@:2}" >/dev/null &
}

port=$((6400 + SLURM_JOB_ID % 1000))  # below the ports that Ray takes for itself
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
