/* OpenSHMEM with no MPI: each of two threads puts a number on the next PE. */
#include <omp.h>
#include <shmem.h>
#include <stdio.h>

static int got[2];

int main(void) {
  int level;
  if (shmem_init_thread(SHMEM_THREAD_MULTIPLE, &level) || level != SHMEM_THREAD_MULTIPLE) return 1;
  int me = shmem_my_pe();
#pragma omp parallel num_threads(2)
  shmem_int_p(&got[omp_get_thread_num()], 10 * me + omp_get_thread_num(), (me + 1) % shmem_n_pes());
  shmem_barrier_all();
  printf("%d has %d %d\n", me, got[0], got[1]);
  shmem_finalize();
  return 0;
}
