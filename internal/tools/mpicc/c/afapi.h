/* AFAPI's aggregate functions, carried out by MPI. Compile with `sluice cc`. */
#ifndef SLUICE_AFAPI_H
#define SLUICE_AFAPI_H

#include <mpi.h>
#include <stdint.h>

static inline int p_ask_(int (*about)(MPI_Comm, int *)) {
  int answer;
  about(MPI_COMM_WORLD, &answer);
  return answer;
}

#define IPROC p_ask_(MPI_Comm_rank) /* this process */
#define NPROC p_ask_(MPI_Comm_size) /* how many there are */
#define CPROC 0                     /* the one with the console */

/* p_init returns 0 on success. */
static inline int p_init(void) { return MPI_Init(0, 0) != MPI_SUCCESS; }
static inline void p_exit(void) { MPI_Finalize(); }
static inline void p_wait(void) { MPI_Barrier(MPI_COMM_WORLD); }

#define P_REDUCE_(name, type, mpi_type, op)                         \
  static inline type name(type value) {                             \
    type result;                                                    \
    MPI_Allreduce(&value, &result, 1, mpi_type, op, MPI_COMM_WORLD); \
    return result;                                                  \
  }

#define P_NUMBER_(suffix, type, mpi_type)                     \
  P_REDUCE_(p_reduceAdd##suffix, type, mpi_type, MPI_SUM)     \
  P_REDUCE_(p_reduceMul##suffix, type, mpi_type, MPI_PROD)    \
  P_REDUCE_(p_reduceMin##suffix, type, mpi_type, MPI_MIN)     \
  P_REDUCE_(p_reduceMax##suffix, type, mpi_type, MPI_MAX)     \
  static inline type p_bcast##suffix(type value, int from) {  \
    MPI_Bcast(&value, 1, mpi_type, from, MPI_COMM_WORLD);     \
    return value;                                             \
  }

#define P_INTEGER_(suffix, type, mpi_type)                 \
  P_NUMBER_(suffix, type, mpi_type)                        \
  P_REDUCE_(p_reduceAnd##suffix, type, mpi_type, MPI_BAND) \
  P_REDUCE_(p_reduceOr##suffix, type, mpi_type, MPI_BOR)

P_INTEGER_(8, int8_t, MPI_INT8_T)
P_INTEGER_(16, int16_t, MPI_INT16_T)
P_INTEGER_(32, int32_t, MPI_INT32_T)
P_INTEGER_(64, int64_t, MPI_INT64_T)
P_INTEGER_(8u, uint8_t, MPI_UINT8_T)
P_INTEGER_(16u, uint16_t, MPI_UINT16_T)
P_INTEGER_(32u, uint32_t, MPI_UINT32_T)
P_INTEGER_(64u, uint64_t, MPI_UINT64_T)
P_NUMBER_(32f, float, MPI_FLOAT)
P_NUMBER_(64f, double, MPI_DOUBLE)
P_REDUCE_(p_any, int, MPI_INT, MPI_LOR)
P_REDUCE_(p_all, int, MPI_INT, MPI_LAND)

#endif
