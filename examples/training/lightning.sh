#!/bin/bash
# Lightning on two nodes. On SIGUSR1 it saves a checkpoint and requeues the job, which then goes on from there.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --time=1:00:00
#SBATCH --signal=USR1@90
srun python train_lightning.py "$@"
