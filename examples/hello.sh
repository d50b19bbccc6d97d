#!/bin/bash
# A batch job with two tasks:  sbatch examples/hello.sh
#SBATCH --job-name=hello
#SBATCH --ntasks=2
#SBATCH --time=5
#SBATCH --output=%x-%j.out

srun bash -c 'echo "task $SLURM_PROCID of $SLURM_NTASKS on $SLURMD_NODENAME"'
