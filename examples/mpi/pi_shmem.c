/* OpenSHMEM beside MPI and threads: MPI starts first and ends last.
     oshcc -fopenmp -o pi_shmem pi_shmem.c && srun --ntasks=4 --cpus-per-task=2 ./pi_shmem */
#include <mpi.h>
#include <shmem.h>
#include <stdio.h>
#include "leibniz.h"

static double share; /* static data is symmetric, so other processes can read it */

int main(int argc, char **argv) {
  int level, size, finalized;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
  shmem_init_thread(SHMEM_THREAD_FUNNELED, &level);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  int me = shmem_my_pe();
#pragma omp parallel for reduction(+ : share)
  for (int half = 0; half < 2; half++) share += leibniz_share(2 * me + half, 2 * size);
  shmem_barrier_all();
  if (me == 0) {
    double pi = 0;
    for (int pe = 0; pe < shmem_n_pes(); pe++) pi += shmem_double_g(&share, pe);
    printf("%d processes: %.5f\n", shmem_n_pes(), pi);
  }
  shmem_finalize();
  MPI_Finalized(&finalized); /* Open MPI has done it already */
  return finalized ? 0 : MPI_Finalize();
}
