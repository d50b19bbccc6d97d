/* Checks that the ranks form one communicator, or fails in the way that its argument names. */
#include <mpi.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static char large[1 << 20]; /* which libraries copy straight between processes, if they may */

/* Rank 0 aborts as soon as rank 1 has begun to die, which its memory makes slow. */
static void outrun_a_death(int rank) {
  const size_t size = 256 << 20;
  int pid = getpid();
  char path[64];
  if (rank == 1) mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  MPI_Bcast(&pid, 1, MPI_INT, 1, MPI_COMM_WORLD);
  if (rank != 0) pause();
  kill(pid, SIGKILL);
  snprintf(path, sizeof path, "/proc/%d/cmdline", pid);
  FILE *line = fopen(path, "r");
  while (line && pread(fileno(line), path, 1, 0) > 0) sched_yield();
  MPI_Abort(MPI_COMM_WORLD, 9);
}

int main(int argc, char **argv) {
  const char *mode = argc > 1 ? argv[1] : "";
  int rank, size, sum, neighbours;
  MPI_Comm node, children;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Barrier(MPI_COMM_WORLD);
  if (!strcmp(mode, "outrun")) outrun_a_death(rank);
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
