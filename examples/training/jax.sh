#!/bin/bash
# JAX on two nodes, with one process for each.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --time=1:00:00
srun python train_jax.py "$@"
