/* Makes each kind of counted call, with sizes that tell them apart. It needs two ranks. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include "amfch.h"

static int rank;

static void *chatter(void *unused) {
  for (int i = 0; i < 50; i++)
    if (rank == 0) MPI_Send(NULL, 0, MPI_CHAR, 1, 9, MPI_COMM_WORLD);
    else MPI_Recv(NULL, 0, MPI_CHAR, 0, 9, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  return unused;
}

int main(int argc, char **argv) {
  static char data[4096], exposed[4096];
  int level;
  MPI_Comm reversed;
  MPI_Request request;
  MPI_Win window;
  pthread_t thread;
  MPI_Init_thread(&argc, &argv, argc > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (argc > 1) {
    if (level != MPI_THREAD_MULTIPLE) return 1;
    pthread_create(&thread, NULL, chatter, NULL);
    chatter(NULL);
    pthread_join(thread, NULL);
    return MPI_Finalize();
  }
  if (!amfch_statistics_is_enabled()) return 1;
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed); /* where the other rank has this one's number */

  MPI_Sendrecv_replace(data, 4000, MPI_CHAR, rank, 0, rank, 0, reversed, MPI_STATUS_IGNORE);
  amfch_statistics_reset();
  amfch_statistics_stop();
  MPI_Sendrecv_replace(data, 4000, MPI_CHAR, rank, 0, rank, 0, reversed, MPI_STATUS_IGNORE);
  amfch_statistics_start();

  MPI_Sendrecv_replace(data, 1, MPI_CHAR, rank, 0, rank, 0, reversed, MPI_STATUS_IGNORE);
  MPI_Send(data, 7, MPI_CHAR, MPI_PROC_NULL, 0, MPI_COMM_WORLD);
  if (rank == 0) MPI_Send_init(data, 10, MPI_CHAR, 1, 0, MPI_COMM_WORLD, &request);
  else MPI_Recv_init(data, 10, MPI_CHAR, 0, 0, MPI_COMM_WORLD, &request);
  for (int i = 0; i < 2; i++) {
    MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
  MPI_Request_free(&request);

  MPI_Win_create(exposed, sizeof exposed, 1, MPI_INFO_NULL, reversed, &window);
  MPI_Win_fence(0, window);
  if (rank == 0) MPI_Put(data, 75, MPI_INT, 0, 0, 75, MPI_INT, window);
  if (rank == 0) MPI_Get(data + 1000, 2000, MPI_CHAR, 0, 1000, 2000, MPI_CHAR, window);
  MPI_Win_fence(0, window);
  MPI_Win_free(&window);
  MPI_Bcast(data, 999, MPI_CHAR, 0, MPI_COMM_WORLD);
  return MPI_Finalize();
}
