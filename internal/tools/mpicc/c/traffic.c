/* Counts an MPI program's messages through the profiling interface, for `srun --traffic`.
   Rank 0 writes all counts to one file, which package traffic reads and draws. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fnmatch.h>
#include <mpi.h>
#include <pthread.h>
#include <search.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct { long long messages, bytes; } flow;
typedef struct collective { const char *name; long long calls; struct collective *next; } collective;
typedef struct { MPI_Request request; int peer; long long bytes; } persistent;

static int rank, size, counting, threaded, comm_key, win_key;
static flow *sent, *fetched; /* by rank in MPI_COMM_WORLD */
static collective *collectives;
static void *persistents;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static inline void add(long long *counter, long long n) {
  if (threaded) __atomic_fetch_add(counter, n, __ATOMIC_RELAXED);
  else *counter += n;
}

static inline void record(flow *flows, int peer, long long bytes) {
  if (!counting || peer < 0) return;
  add(&flows[peer].messages, 1);
  add(&flows[peer].bytes, bytes);
}

static inline long long bytes_of(long long count, MPI_Datatype type) {
  MPI_Count each = 0;
  if (count) PMPI_Type_size_x(type, &each);
  return count * each;
}

/* A communicator or window keeps, as an attribute, the world rank of each member. */
static int *world_ranks(MPI_Group group) {
  MPI_Group world;
  int n;
  PMPI_Group_size(group, &n);
  int *table = calloc(2 * n, sizeof *table);
  for (int i = 0; i < n; i++) table[n + i] = i;
  PMPI_Comm_group(MPI_COMM_WORLD, &world);
  PMPI_Group_translate_ranks(group, n, table + n, world, table);
  PMPI_Group_free(&world);
  PMPI_Group_free(&group);
  return table;
}

static int drop_comm(MPI_Comm comm, int key, void *table, void *extra) { free(table); return MPI_SUCCESS; }
static int drop_win(MPI_Win win, int key, void *table, void *extra) { free(table); return MPI_SUCCESS; }

static int in_comm(MPI_Comm comm, int peer) {
  if (!sent || peer < 0) return -1;
  if (comm == MPI_COMM_WORLD) return peer;
  int *table, found, inter;
  MPI_Group group;
  if (threaded) pthread_mutex_lock(&lock);
  PMPI_Comm_get_attr(comm, comm_key, &table, &found);
  if (!found) {
    PMPI_Comm_test_inter(comm, &inter);
    (inter ? PMPI_Comm_remote_group : PMPI_Comm_group)(comm, &group);
    PMPI_Comm_set_attr(comm, comm_key, table = world_ranks(group));
  }
  if (threaded) pthread_mutex_unlock(&lock);
  return table[peer];
}

static int in_win(MPI_Win win, int peer) {
  if (!sent || peer < 0) return -1;
  int *table, found;
  MPI_Group group;
  if (threaded) pthread_mutex_lock(&lock);
  PMPI_Win_get_attr(win, win_key, &table, &found);
  if (!found) {
    PMPI_Win_get_group(win, &group);
    PMPI_Win_set_attr(win, win_key, table = world_ranks(group));
  }
  if (threaded) pthread_mutex_unlock(&lock);
  return table[peer];
}

static int by_request(const void *a, const void *b) { return memcmp(a, b, sizeof(MPI_Request)); }

static void remember(MPI_Request request, int peer, long long bytes) {
  persistent *p = malloc(sizeof *p);
  *p = (persistent){request, peer, bytes};
  pthread_mutex_lock(&lock);
  tsearch(p, &persistents, by_request);
  pthread_mutex_unlock(&lock);
}

static void started(int n, MPI_Request *requests) {
  pthread_mutex_lock(&lock);
  for (int i = 0; i < n; i++) {
    persistent **p = tfind(&requests[i], &persistents, by_request);
    if (p) record(sent, (*p)->peer, (*p)->bytes);
  }
  pthread_mutex_unlock(&lock);
}

static void forget(MPI_Request *request) {
  pthread_mutex_lock(&lock);
  persistent **found = tfind(request, &persistents, by_request), *p = found ? *found : NULL;
  if (p) tdelete(p, &persistents, by_request);
  pthread_mutex_unlock(&lock);
  free(p);
}

/* Fortran's bindings call PMPI_ directly. So does the library itself, for messages that are not the program's. */
static int in_fortran(void *caller) {
  static __thread struct { void *caller; int verdict; } seen[251];
  Dl_info object;
  size_t i = (uintptr_t)caller % 251;
  if (seen[i].caller != caller) {
    seen[i].caller = caller;
    seen[i].verdict = dladdr(caller, &object) && !fnmatch("libmpi*@(mpifh|mpif08|fort)*", basename(object.dli_fname), FNM_EXTMATCH);
  }
  return seen[i].verdict;
}

#define REAL(name) (real_##name ? real_##name : (real_##name = dlsym(RTLD_NEXT, "PMPI_" #name)))
#define AROUND(name, before, after, params, args) \
  static int (*real_##name) params; \
  static int counted_##name params { before; int rc = REAL(name) args; if (rc == MPI_SUCCESS) { after; } return rc; } \
  int MPI_##name params __attribute__((alias("counted_" #name))); \
  int PMPI_##name params { return (in_fortran(__builtin_return_address(0)) ? counted_##name : REAL(name)) args; }
/* Counting follows the call, so that the message is on its way meanwhile. */
#define WRAP(name, count, params, args) AROUND(name, , count, params, args)
#define OPEN(...) __VA_ARGS__
#define WITH_REQUEST(name, count, params, args) WRAP(name, count, (OPEN params, MPI_Request *req), (OPEN args, req))
#define BOTH(name, later, count, params, args) WRAP(name, count, params, args) WITH_REQUEST(later, count, params, args)
#define TYPE MPI_Datatype

#define SENT record(sent, in_comm(c, to), bytes_of(n, t))
#define PUT(n, t) record(sent, in_win(w, to), bytes_of(n, t))
#define GOT(n, t) record(fetched, in_win(w, to), bytes_of(n, t))
#define SEND(name, later, x, N) \
  BOTH(name##x, later##x, SENT, (const void *b, N n, TYPE t, int to, int g, MPI_Comm c), (b, n, t, to, g, c)) \
  WITH_REQUEST(name##_init##x, remember(*req, in_comm(c, to), bytes_of(n, t)), \
               (const void *b, N n, TYPE t, int to, int g, MPI_Comm c), (b, n, t, to, g, c))
#define EXCHANGE(name, x, N, LAST) \
  WRAP(name##x, SENT, (const void *b, N n, TYPE t, int to, int g, void *r, N m, TYPE u, int from, int h, MPI_Comm c, LAST *l), \
       (b, n, t, to, g, r, m, u, from, h, c, l)) \
  WRAP(name##_replace##x, SENT, (void *b, N n, TYPE t, int to, int g, int from, int h, MPI_Comm c, LAST *l), (b, n, t, to, g, from, h, c, l))
#define PAIRWISE(x, N) \
  SEND(Send, Isend, x, N) SEND(Bsend, Ibsend, x, N) SEND(Ssend, Issend, x, N) SEND(Rsend, Irsend, x, N) \
  EXCHANGE(Sendrecv, x, N, MPI_Status) \
  BOTH(Put##x, Rput##x, PUT(n, t), (const void *b, N n, TYPE t, int to, MPI_Aint at, N m, TYPE u, MPI_Win w), (b, n, t, to, at, m, u, w)) \
  BOTH(Get##x, Rget##x, GOT(n, t), (void *b, N n, TYPE t, int to, MPI_Aint at, N m, TYPE u, MPI_Win w), (b, n, t, to, at, m, u, w)) \
  BOTH(Accumulate##x, Raccumulate##x, PUT(n, t), (const void *b, N n, TYPE t, int to, MPI_Aint at, N m, TYPE u, MPI_Op op, MPI_Win w), \
       (b, n, t, to, at, m, u, op, w)) \
  BOTH(Get_accumulate##x, Rget_accumulate##x, if (op != MPI_NO_OP) { PUT(n, t); } GOT(k, v), \
       (const void *b, N n, TYPE t, void *r, N k, TYPE v, int to, MPI_Aint at, N m, TYPE u, MPI_Op op, MPI_Win w), \
       (b, n, t, r, k, v, to, at, m, u, op, w))

PAIRWISE(, int)
WRAP(Fetch_and_op, if (op != MPI_NO_OP) { PUT(1, t); } GOT(1, t), (const void *b, void *r, TYPE t, int to, MPI_Aint at, MPI_Op op, MPI_Win w),
     (b, r, t, to, at, op, w))
WRAP(Compare_and_swap, PUT(2, t); GOT(1, t), (const void *b, const void *e, void *r, TYPE t, int to, MPI_Aint at, MPI_Win w), (b, e, r, t, to, at, w))
AROUND(Request_free, forget(req), , (MPI_Request *req), (req))
WRAP(Start, started(1, req), (MPI_Request *req), (req))
WRAP(Startall, started(n, req), (int n, MPI_Request req[]), (n, req))
#if MPI_VERSION >= 4
PAIRWISE(_c, MPI_Count)
EXCHANGE(Isendrecv, , int, MPI_Request)
EXCHANGE(Isendrecv, _c, MPI_Count, MPI_Request)
#endif

#define COLLECTIVE(name, later, params, args) \
  static collective name##_ = {"MPI_" #name}; \
  __attribute__((constructor)) static void list_##name(void) { name##_.next = collectives; collectives = &name##_; } \
  BOTH(name, later, if (counting) add(&name##_.calls, 1), params, args)
#define REDUCING(name, later) COLLECTIVE(name, later, (const void *s, void *r, int n, TYPE t, MPI_Op op, MPI_Comm c), (s, r, n, t, op, c))
#define ROOTED(name, later) \
  COLLECTIVE(name, later, (const void *s, int n, TYPE t, void *r, int m, TYPE u, int root, MPI_Comm c), (s, n, t, r, m, u, root, c))
#define AMONG_ALL(gather, igather, all, iall, DISPLACEMENT) \
  COLLECTIVE(gather, igather, (const void *s, int n, TYPE t, void *r, int m, TYPE u, MPI_Comm c), (s, n, t, r, m, u, c)) \
  COLLECTIVE(all, iall, (const void *s, int n, TYPE t, void *r, int m, TYPE u, MPI_Comm c), (s, n, t, r, m, u, c)) \
  COLLECTIVE(gather##v, igather##v, (const void *s, int n, TYPE t, void *r, const int m[], const int e[], TYPE u, MPI_Comm c), (s, n, t, r, m, e, u, c)) \
  COLLECTIVE(all##v, iall##v, (const void *s, const int n[], const int d[], TYPE t, void *r, const int m[], const int e[], TYPE u, MPI_Comm c), \
             (s, n, d, t, r, m, e, u, c)) \
  COLLECTIVE(all##w, iall##w, (const void *s, const int n[], const DISPLACEMENT d[], const TYPE t[], void *r, const int m[], \
                               const DISPLACEMENT e[], const TYPE u[], MPI_Comm c), (s, n, d, t, r, m, e, u, c))

COLLECTIVE(Barrier, Ibarrier, (MPI_Comm c), (c))
COLLECTIVE(Bcast, Ibcast, (void *b, int n, TYPE t, int root, MPI_Comm c), (b, n, t, root, c))
COLLECTIVE(Reduce, Ireduce, (const void *s, void *r, int n, TYPE t, MPI_Op op, int root, MPI_Comm c), (s, r, n, t, op, root, c))
COLLECTIVE(Reduce_scatter, Ireduce_scatter, (const void *s, void *r, const int n[], TYPE t, MPI_Op op, MPI_Comm c), (s, r, n, t, op, c))
COLLECTIVE(Gatherv, Igatherv, (const void *s, int n, TYPE t, void *r, const int m[], const int e[], TYPE u, int root, MPI_Comm c),
           (s, n, t, r, m, e, u, root, c))
COLLECTIVE(Scatterv, Iscatterv, (const void *s, const int n[], const int d[], TYPE t, void *r, int m, TYPE u, int root, MPI_Comm c),
           (s, n, d, t, r, m, u, root, c))
REDUCING(Allreduce, Iallreduce) REDUCING(Scan, Iscan) REDUCING(Exscan, Iexscan) REDUCING(Reduce_scatter_block, Ireduce_scatter_block)
ROOTED(Gather, Igather) ROOTED(Scatter, Iscatter)
AMONG_ALL(Allgather, Iallgather, Alltoall, Ialltoall, int)
AMONG_ALL(Neighbor_allgather, Ineighbor_allgather, Neighbor_alltoall, Ineighbor_alltoall, MPI_Aint)

static void begin(void) {
  int level;
  if (!getenv("SLUICE_TRAFFIC_DIR")) return;
  PMPI_Query_thread(&level);
  threaded = level == MPI_THREAD_MULTIPLE;
  PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
  PMPI_Comm_size(MPI_COMM_WORLD, &size);
  PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, drop_comm, &comm_key, NULL);
  PMPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, drop_win, &win_key, NULL);
  sent = calloc(2 * size, sizeof *sent);
  fetched = sent + size;
  counting = 1;
}

WRAP(Init, begin(), (int *argc, char ***argv), (argc, argv))
WRAP(Init_thread, begin(), (int *argc, char ***argv, int wanted, int *given), (argc, argv, wanted, given))

/* Every rank calls save. Rank 0 takes their lines one rank at a time, writes the file, and may print it. */
static void save(int print) {
  char *text, *path;
  size_t used;
  MPI_Comm comm;
  FILE *out = open_memstream(&text, &used);
  for (int i = 0; i < size; i++) {
    if (sent[i].messages) fprintf(out, "pair %d %d %lld %lld\n", rank, i, sent[i].messages, sent[i].bytes);
    if (fetched[i].messages) fprintf(out, "pair %d %d %lld %lld\n", i, rank, fetched[i].messages, fetched[i].bytes);
  }
  for (collective *c = collectives; c; c = c->next)
    if (c->calls) fprintf(out, "collective %d %s %lld\n", rank, c->name, c->calls);
  fclose(out);
  PMPI_Comm_dup(MPI_COMM_WORLD, &comm);
  if (rank != 0) {
    PMPI_Ssend(text, used, MPI_CHAR, 0, 0, comm);
  } else if (asprintf(&path, "%s/traffic-%s.%s.txt", getenv("SLUICE_TRAFFIC_DIR"), getenv("SLURM_JOB_ID"), getenv("SLURM_STEP_ID")) > 0) {
    if ((out = fopen(path, "w"))) fprintf(out, "sluice-traffic 1 %d\n%s", size, text);
    for (int from = 1, n; from < size; from++) {
      MPI_Status status;
      PMPI_Probe(from, 0, comm, &status);
      PMPI_Get_count(&status, MPI_CHAR, &n);
      PMPI_Recv(text = realloc(text, n + 1), n, MPI_CHAR, from, 0, comm, &status);
      if (out) fwrite(text, 1, n, out);
    }
    if (out) fputs("end\n", out);
    if (!out || fclose(out)) fprintf(stderr, "srun: error: cannot write %s: %m\n", path);
    else if (print && (fflush(stdout), system(getenv("SLUICE_TRAFFIC_PRINT")))) fprintf(stderr, "srun: error: cannot print %s\n", path);
    free(path);
  }
  free(text);
  PMPI_Comm_free(&comm);
}

/* The levels are those of amfch.h. */
static void control(int level) {
  if (!sent) return;
  if (level == 0 || level == 1) counting = level;
  if (level == 101) {
    memset(sent, 0, 2 * size * sizeof *sent);
    for (collective *c = collectives; c; c = c->next) c->calls = 0;
  }
  if (level == 102) save(1);
}

WRAP(Pcontrol, control(level), (const int level, ...), (level))
AROUND(Finalize, counting = 0; if (sent) save(getenv("AMFCH_STATISTICS_PRINT_MODE") != NULL), , (void), ())
