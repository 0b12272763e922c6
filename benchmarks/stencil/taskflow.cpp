// Taskflow's dependent_async, which like tensormap runs tasks while more are submitted. The edges
// are given by hand: the three tasks of the step before, which order all that conflicts.
#include <algorithm>
#include <array>
#include <optional>
#include <taskflow/taskflow.hpp>

#include "stencil.h"

static std::optional<tf::Executor> executor;

static void start() { executor.emplace(WORKERS); }

static void sweep(int steps) {
  std::array<tf::AsyncTask, WIDTH> rows[2];
  for (int t = 0; t < steps; ++t) {
    const auto from = rows[t % 2].begin();
    for (int i = 0; i < WIDTH; ++i) {
      const int first = t ? std::max(i - 1, 0) : 0, end = t ? std::min<int>(i + 2, WIDTH) : 0;
      rows[1 - t % 2][i] =
          executor->silent_dependent_async([] { work(iterations); }, from + first, from + end);
    }
  }
  executor->wait_for_all();
}

static void stop() { executor.reset(); }
