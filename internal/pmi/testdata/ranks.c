/* Checks that the ranks form one communicator, or fails in the way that its argument names. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char large[1 << 20]; /* which libraries copy straight between processes, if they may */

/* A rank that is inside MPI when its peer goes may abort first, with a code of its own.
   So the others leave a file and sleep, and only the launcher can end them. */
static void park_all_but_rank_1(int rank, int size) {
  char name[256];
  for (int other = 0; other < size; other++) {
    snprintf(name, sizeof name, "parked.%s.%d", getenv("PMIX_NAMESPACE"), other);
    if (rank != 1 && other == rank) fclose(fopen(name, "w"));
    while (rank == 1 && other != 1 && unlink(name)) usleep(1000);
  }
  while (rank != 1) pause();
}

int main(int argc, char **argv) {
  const char *mode = argc > 1 ? argv[1] : "";
  int rank, size, sum, neighbours;
  MPI_Comm node, children;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (!strcmp(mode, "abort") || !strcmp(mode, "die")) park_all_but_rank_1(rank, size);
  if (rank == 1 && !strcmp(mode, "abort")) MPI_Abort(MPI_COMM_WORLD, 42);
  if (rank == 1 && !strcmp(mode, "die")) raise(SIGKILL);
  if (!strcmp(mode, "spawn"))
    MPI_Comm_spawn("true", MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &children, MPI_ERRCODES_IGNORE);
  MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  MPI_Bcast(large, sizeof large, MPI_CHAR, 0, MPI_COMM_WORLD);
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  MPI_Comm_size(node, &neighbours);
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
  MPI_Group group;
  MPI_Comm again;
  MPI_Comm_group(MPI_COMM_WORLD, &group);
  MPI_Comm_create_from_group(group, "again", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &again);
  MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, again);
  MPI_Comm_free(&again);
#endif
  printf("%d of %d, sum %d, %d here\n", rank, size, sum, neighbours);
  return MPI_Finalize();
}
