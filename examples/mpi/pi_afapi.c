/* sluice cc -o pi_afapi pi_afapi.c && srun --ntasks=4 ./pi_afapi */
#include <stdio.h>
#include "afapi.h"
#include "leibniz.h"

int main(void) {
  if (p_init()) return 1;
  int processes = p_bcast32(IPROC == CPROC ? NPROC : 0, CPROC);
  p_wait();
  double pi = p_reduceAdd64f(leibniz_share(IPROC, processes));
  if (IPROC == CPROC) printf("%d processes: %.5f\n", processes, pi);
  p_exit();
  return 0;
}
