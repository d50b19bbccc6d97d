#!/bin/bash
# Runs the array, then a job that adds up its results if every task succeeded.
# This is no job itself; run it directly:  examples/chain.sh
set -eu

squares=$(sbatch --parsable "$(dirname "$0")/array.sh")
sbatch --wait --job-name=sum --dependency="afterok:$squares" --kill-on-invalid-dep=yes --output=sum.out \
	--wrap 'echo $(($(cat squares/*.out | paste -sd+)))'
cat sum.out
