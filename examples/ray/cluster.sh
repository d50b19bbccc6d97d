#!/bin/bash
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=1
# Starts Ray's head on the first node and a worker on each other, then runs a Python program:
#   sbatch cluster.sh nodes.py
set -e
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
scratch=$(mktemp -d /tmp/ray.XXXXXX)
trap 'rm -rf "$scratch"' EXIT

address_of() { # of the node with this index
  if [ -n "$SLUICE_EMULATED" ]; then
    echo "127.0.0.$(($1 + 2))"
  else
    srun --nodes=1 --ntasks=1 --nodelist="${nodes[$1]}" hostname --ip-address | cut -d' ' -f1
  fi
}

start_on() {
  local index=$1 address
  shift
  address=$(address_of "$index")
  srun --nodes=1 --ntasks=1 --nodelist="${nodes[index]}" ray start --block --node-ip-address="$address" \
    --num-cpus="$SLURM_CPUS_PER_TASK" --object-store-memory=100000000 --min-worker-port=0 --max-worker-port=0 "$@" &
}

port=${RAY_PORT:-6379}
head=$(address_of 0):$port
export RAY_USAGE_STATS_ENABLED=0
start_on 0 --head --port="$port" --temp-dir="$scratch" --include-dashboard=false
# The head writes this file once it is ready.
until [ -e "$scratch/ray_current_cluster" ]; do
  kill -0 $!
  sleep 0.2
done
for ((i = 1; i < ${#nodes[@]}; i++)); do
  start_on "$i" --address="$head"
done
RAY_ADDRESS=$head python3 "$@"
