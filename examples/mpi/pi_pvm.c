/* Spawns one worker on each host of the virtual machine.
     cc -o pi_pvm pi_pvm.c -lpvm3 && salloc --nodes=2 sluice pvm ./pi_pvm */
#include <stdio.h>
#include <stdlib.h>
#include <pvm3.h>
#include "leibniz.h"

int main(void) {
  int parent = pvm_parent(), place[2], hosts, formats, worker;
  struct pvmhostinfo *host;
  double share, pi = 0;

  if (parent != PvmNoParent) {
    pvm_recv(parent, 0);
    pvm_upkint(place, 2, 1);
    share = leibniz_share(place[0], place[1]);
    printf("worker %d ran on %s\n", place[0], getenv("SLURMD_NODENAME"));
    fflush(stdout);
    pvm_psend(parent, 0, &share, 1, PVM_DOUBLE);
    return pvm_exit();
  }
  pvm_config(&hosts, &formats, &host);
  for (place[0] = 0, place[1] = hosts; place[0] < hosts; place[0]++) {
    if (pvm_spawn("pi_pvm", NULL, PvmTaskHost, host[place[0]].hi_name, 1, &worker) != 1) return 1;
    pvm_psend(worker, 0, place, 2, PVM_INT);
  }
  for (int i = 0; i < hosts; i++) {
    pvm_recv(-1, 0);
    pvm_upkdouble(&share, 1, 1);
    pi += share;
  }
  printf("%d processes: %.5f\n", hosts, pi);
  return pvm_exit();
}
