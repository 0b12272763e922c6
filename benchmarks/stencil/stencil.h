/* The overhead graph: a 1-D stencil of tasks, each with three reads and one write.
 *
 * Each contender is a program that defines `start`, `sweep` and `stop`. It takes the number of
 * steps and of work iterations in a task, and prints the seconds of its best sweep. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { WIDTH = 64, WORKERS = 2, ROUNDS = 3 };

/* Step t reads row t % 2 and writes the other. A row has a fixed cell at either end. */
static double cells[2][WIDTH + 2];
static int64_t iterations;

#ifdef __cplusplus
extern "C"
#endif
    void work(int64_t count);
static void start(void);
static void sweep(int steps); /* from the first submit to the last finish */
static void stop(void);

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

int main(int argc, char** argv) {
  if (argc != 3) return fprintf(stderr, "usage: %s STEPS ITERATIONS\n", argv[0]), 2;
  iterations = atoll(argv[2]);
  start();
  double best = 1e9;
  for (int round = 0; round < ROUNDS; ++round) {
    const double begin = now();
    sweep(atoi(argv[1]));
    const double seconds = now() - begin;
    if (seconds < best) best = seconds;
#ifdef AFTER_SWEEP
    AFTER_SWEEP();
#endif
  }
  stop();
  printf("%.9f\n", best);
  return 0;
}
