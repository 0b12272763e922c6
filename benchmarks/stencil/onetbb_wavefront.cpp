// oneTBB's wavefront pattern: a task_group, and for each task an atomic count of what it waits for.
// Tasks run while more are submitted. The edges follow from the stencil's shape and are not stored.
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "stencil.h"

// The limit counts the submitter. With no core to spare for it, oneTBB is faster if it is a worker.
static const int threads = std::min(WORKERS + 1, tbb::info::default_concurrency());
static const tbb::global_control limit(tbb::global_control::max_allowed_parallelism, threads);
static tbb::task_arena arena(threads);

// Submitting a task adds the number of its inputs and each input takes one off, in any order, so
// the last of them leaves zero. That is also how the next round finds it.
static std::vector<std::atomic<int>> waiting;

static int first_neighbour(int i) { return std::max(i - 1, 0); }
static int last_neighbour(int i) { return std::min<int>(i + 1, WIDTH - 1); }

static void add(tbb::task_group& group, int steps, int t, int i, int change) {
  if (waiting[t * WIDTH + i].fetch_add(change, std::memory_order_acq_rel) + change != 0) return;
  group.run([&group, steps, t, i] {
    work(iterations);
    if (t + 1 == steps) return;
    for (int j = first_neighbour(i); j <= last_neighbour(i); ++j) add(group, steps, t + 1, j, -1);
  });
}

static void start() { arena.initialize(); }

static void sweep(int steps) {
  if (waiting.empty()) waiting = std::vector<std::atomic<int>>(steps * WIDTH);
  arena.execute([steps] {
    tbb::task_group group;
    for (int t = 0; t < steps; ++t) {
      for (int i = 0; i < WIDTH; ++i) {
        add(group, steps, t, i, t ? last_neighbour(i) - first_neighbour(i) + 1 : 0);
      }
    }
    group.wait();
  });
}

static void stop() {}
