/* Adds up the ranks' shares of pi by messages, by a reduction, or in a window.
     srun --ntasks=4 ./pi send|reduce|window */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include "leibniz.h"

int main(int argc, char **argv) {
  int rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  const char *way = argc > 1 ? argv[1] : "reduce";
  double share = leibniz_share(rank, size);
  _Alignas(16) double pi = 0; /* MPICH 4.0 writes beside a window that is not aligned */

  if (strcmp(way, "reduce") == 0) {
    MPI_Reduce(&share, &pi, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
  } else if (strcmp(way, "window") == 0) {
    MPI_Win window;
    MPI_Win_create(&pi, sizeof pi, sizeof pi, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Accumulate(&share, 1, MPI_DOUBLE, 0, 0, 1, MPI_DOUBLE, MPI_SUM, window);
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
  } else if (rank > 0) {
    MPI_Send(&share, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
  } else {
    pi = share;
    for (int from = 1; from < size; from++) {
      MPI_Recv(&share, 1, MPI_DOUBLE, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      pi += share;
    }
  }
  if (rank == 0) printf("%d processes: %.5f\n", size, pi);
  return MPI_Finalize();
}
