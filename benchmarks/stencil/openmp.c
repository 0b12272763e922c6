#include "stencil.h"

static void start(void) {}

static void sweep(int steps) {
#pragma omp parallel num_threads(WORKERS)
#pragma omp single
  for (int t = 0; t < steps; ++t) {
    double *from = cells[t % 2], *to = cells[1 - t % 2];
    for (int i = 1; i <= WIDTH; ++i) {
#pragma omp task depend(in : from[i - 1], from[i], from[i + 1]) depend(out : to[i])
      work(iterations);
    }
  }
}

static void stop(void) {}
