/* What a task does, for every contender: a chain of arithmetic that touches no memory. */
#include <stdint.h>
#include <unistd.h>

void work(int64_t count) {
  for (uint64_t x = 1; count > 0; --count) {
    x *= x + 3;
    __asm__ volatile("" : "+r"(x));
  }
}

void nap(int64_t microseconds) {
  if (microseconds > 0) usleep((useconds_t)microseconds);
}

void cell_task(const double* left, const double* middle, const double* right, double* out,
               int64_t count) {
  (void)left, (void)middle, (void)right, (void)out;
  work(count);
}
