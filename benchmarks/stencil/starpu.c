#include <starpu.h>

#include "stencil.h"

static starpu_data_handle_t handles[2][WIDTH + 2];

static void body(void** buffers, void* unused) { (void)buffers, (void)unused, work(iterations); }

static struct starpu_codelet codelet = {
    .cpu_funcs = {body}, .nbuffers = 4, .modes = {STARPU_R, STARPU_R, STARPU_R, STARPU_W}};

static void start(void) {
  struct starpu_conf conf;
  starpu_conf_init(&conf);
  conf.ncpus = WORKERS;
  if (starpu_init(&conf)) exit(1);
  for (int row = 0; row < 2; ++row) {
    for (int i = 0; i < WIDTH + 2; ++i) {
      starpu_variable_data_register(&handles[row][i], STARPU_MAIN_RAM, (uintptr_t)&cells[row][i],
                                    8);
    }
  }
}

static void sweep(int steps) {
  for (int t = 0; t < steps; ++t) {
    for (int i = 1; i <= WIDTH; ++i) {
      struct starpu_task* task = starpu_task_create();
      task->cl = &codelet;
      for (int k = 0; k < 3; ++k) task->handles[k] = handles[t % 2][i - 1 + k];
      task->handles[3] = handles[1 - t % 2][i];
      if (starpu_task_submit(task)) exit(1);
    }
  }
  starpu_task_wait_for_all();
}

static void stop(void) {
  for (int row = 0; row < 2; ++row) {
    for (int i = 0; i < WIDTH + 2; ++i) starpu_data_unregister(handles[row][i]);
  }
  starpu_shutdown();
}
