/* One of several workers' share of the series pi = 4 - 4/3 + 4/5 - ... */
static inline double leibniz_share(int worker, int workers) {
  double sum = 0;
  for (long k = worker; k < 4000000; k += workers) sum += (k % 2 ? -4.0 : 4.0) / (2 * k + 1);
  return sum;
}
