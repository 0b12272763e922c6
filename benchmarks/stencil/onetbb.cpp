// oneTBB's flow graph. The edges are given by hand, and all before the first task may start.
#include <oneapi/tbb/flow_graph.h>
#include <oneapi/tbb/global_control.h>

#include <algorithm>
#include <deque>

#include "stencil.h"

namespace flow = tbb::flow;

static const tbb::global_control threads(tbb::global_control::max_allowed_parallelism, WORKERS);

// Kept until `stop`, since freeing them comes after the last finish.
static std::deque<flow::graph> graphs;
static std::deque<flow::continue_node<flow::continue_msg>> nodes;

static void start() {}

static void sweep(int steps) {
  flow::graph& graph = graphs.emplace_back();
  const size_t first = nodes.size();
  for (int t = 0; t < steps; ++t) {
    for (int i = 0; i < WIDTH; ++i) {
      auto& node = nodes.emplace_back(graph, [](flow::continue_msg) { work(iterations); });
      for (int j = std::max(i - 1, 0); t > 0 && j < std::min<int>(i + 2, WIDTH); ++j) {
        flow::make_edge(nodes[first + (t - 1) * WIDTH + j], node);
      }
    }
  }
  for (int i = 0; i < WIDTH; ++i) nodes[first + i].try_put({});
  graph.wait_for_all();
}

static void stop() {
  nodes.clear();
  graphs.clear();
}
