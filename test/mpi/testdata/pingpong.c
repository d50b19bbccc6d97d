/* Prints the best time, in nanoseconds, of a round trip of eight bytes between two ranks. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
  const int trips = 500;
  int rank;
  double ball = 0, best = 1e9;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int round = 0; round < 400; round++) {
    double start = MPI_Wtime();
    for (int i = 0; i < trips; i++) {
      if (rank == 0) MPI_Send(&ball, 1, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD);
      MPI_Recv(&ball, 1, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      if (rank == 1) MPI_Send(&ball, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
    }
    double took = MPI_Wtime() - start;
    if (took < best) best = took;
  }
  if (rank == 0) printf("%.1f\n", best / trips * 1e9);
  return MPI_Finalize();
}
