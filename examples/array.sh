#!/bin/bash
# Ten jobs from one script, four at a time:  sbatch examples/array.sh
#SBATCH --job-name=squares
#SBATCH --array=1-10%4
#SBATCH --time=5
#SBATCH --output=squares/%a.out

echo $((SLURM_ARRAY_TASK_ID * SLURM_ARRAY_TASK_ID))
