#!/bin/bash
# PyTorch on two nodes. srun starts one torchrun on each, and they meet on the first.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --time=1:00:00
head=$(scontrol show hostnames | head -1)
srun torchrun --nnodes "$SLURM_NNODES" --nproc_per_node 1 \
	--rdzv_id "$SLURM_JOB_ID" --rdzv_backend c10d --rdzv_endpoint "$head:29500" train_torch.py "$@"
