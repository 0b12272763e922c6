// oneTBB's flow graph. The edges are given by hand, and all before the first task may start.
#include <malloc.h>
#include <oneapi/tbb/flow_graph.h>
#include <oneapi/tbb/global_control.h>

#include <algorithm>
#include <deque>
#include <optional>

#define AFTER_SWEEP stop  // so that the next sweep finds its memory warm
#include "stencil.h"

namespace flow = tbb::flow;

static const tbb::global_control threads(tbb::global_control::max_allowed_parallelism, WORKERS);

// Freed off the clock, since that comes after the last finish.
static std::optional<flow::graph> graph;
static std::deque<flow::continue_node<flow::continue_msg>> nodes;

static void start() { mallopt(M_TRIM_THRESHOLD, 1 << 30); }

static void sweep(int steps) {
  graph.emplace();
  for (int t = 0; t < steps; ++t) {
    for (int i = 0; i < WIDTH; ++i) {
      auto& node = nodes.emplace_back(*graph, [](flow::continue_msg) { work(iterations); });
      for (int j = std::max(i - 1, 0); t > 0 && j < std::min<int>(i + 2, WIDTH); ++j) {
        flow::make_edge(nodes[(t - 1) * WIDTH + j], node);
      }
    }
  }
  for (int i = 0; i < WIDTH; ++i) nodes[i].try_put({});
  graph->wait_for_all();
}

static void stop() {
  nodes.clear();
  graph.reset();
}
