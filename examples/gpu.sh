#!/bin/bash
# Two tasks with a GPU each:  sbatch examples/gpu.sh
#SBATCH --job-name=gpu
#SBATCH --nodes=1
#SBATCH --ntasks=2
#SBATCH --gpus-per-task=1
#SBATCH --time=5
#SBATCH --output=%x-%j.out

srun bash -c 'echo "task $SLURM_PROCID has GPU $CUDA_VISIBLE_DEVICES"'
