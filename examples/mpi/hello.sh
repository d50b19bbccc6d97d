#!/bin/sh
#SBATCH --ntasks=12
#SBATCH --time=5
#SBATCH --output=%x-%j.log
srun ./hello
