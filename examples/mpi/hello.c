/* Rank 0 tells the others a number, and each says where it runs.
     srun mpicc -o hello hello.c
     srun --ntasks=16 ./hello */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
  char host[MPI_MAX_PROCESSOR_NAME];
  int rank, size, length, answer = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Get_processor_name(host, &length);
  if (rank == 0) answer = 42;
  MPI_Bcast(&answer, 1, MPI_INT, 0, MPI_COMM_WORLD);
  printf("rank %d of %d heard %d on %s\n", rank, size, answer, host);
  return MPI_Finalize();
}
