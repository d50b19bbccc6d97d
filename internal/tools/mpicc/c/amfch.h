/* Steers the counters of `srun --traffic`. Without that option the calls do nothing. */
#ifndef SLUICE_AMFCH_H
#define SLUICE_AMFCH_H

#include <mpi.h>
#include <stdlib.h>

static inline int amfch_statistics_is_enabled(void) { return getenv("SLUICE_TRAFFIC_DIR") != NULL; }
static inline void amfch_statistics_stop(void) { MPI_Pcontrol(0); }
static inline void amfch_statistics_start(void) { MPI_Pcontrol(1); }
static inline void amfch_statistics_reset(void) { MPI_Pcontrol(101); }
/* Every rank must call this one; rank 0 prints. */
static inline void amfch_statistics_output(void) { MPI_Pcontrol(102); }

#endif
