#include <tensormap/tensormap.h>

#include "stencil.h"

static tm_runtime* runtime;

static void check(tm_status status) {
  if (status != TM_OK) fprintf(stderr, "%s\n", tm_last_error()), exit(1);
}

static void task(void* unused) { (void)unused, work(iterations); }

static void start(void) {
  check(tm_runtime_create(&(tm_runtime_options){.workers = WORKERS}, &runtime));
}

static void sweep(int steps) {
  for (int t = 0; t < steps; ++t) {
    const double *from = cells[t % 2], *to = cells[1 - t % 2];
    for (int i = 1; i <= WIDTH; ++i) {
      const tm_view reads[] = {tm_bytes(from + i - 1, 8), tm_bytes(from + i, 8),
                               tm_bytes(from + i + 1, 8)};
      const tm_view write = tm_bytes(to + i, 8);
      check(tm_runtime_submit(runtime, task, NULL, reads, 3, &write, 1));
    }
  }
  check(tm_runtime_wait(runtime));
}

static void stop(void) { check(tm_runtime_destroy(runtime)); }
