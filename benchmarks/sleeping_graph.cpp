// Runs any graph of sleeping tasks on Taskflow or oneTBB, and prints the seconds of its best run.
//
// The input has a line for each task: microseconds, a priority from 0 up, the number of tasks that
// it follows, and their line numbers. The graph is built before the clock starts.
#include <oneapi/tbb/flow_graph.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/task_arena.h>

#include <chrono>
#include <deque>
#include <iostream>
#include <taskflow/taskflow.hpp>
#include <thread>

namespace {

struct Task {
  void run() const { std::this_thread::sleep_for(std::chrono::microseconds(length)); }

  int length;
  unsigned priority;
  std::vector<size_t> before;
};

template <class Run>
double best_time(Run run) {
  std::chrono::duration<double> best = std::chrono::hours(1);
  for (int round = 0; round < 2; ++round) {
    const auto start = std::chrono::steady_clock::now();
    run();
    best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
  }
  return best.count();
}

// It has no priorities.
double on_taskflow(const std::vector<Task>& tasks, int workers) {
  tf::Executor executor(workers);
  tf::Taskflow graph;
  std::vector<tf::Task> nodes;
  for (const Task& task : tasks) {
    nodes.push_back(graph.emplace([&task] { task.run(); }));
    for (const size_t before : task.before) nodes.back().succeed(nodes[before]);
  }
  return best_time([&] { executor.run(graph).wait(); });
}

double on_onetbb(const std::vector<Task>& tasks, int workers) {
  namespace flow = tbb::flow;
  const tbb::global_control threads(tbb::global_control::max_allowed_parallelism, workers);
  return tbb::task_arena(workers).execute([&] {
    flow::graph graph;
    flow::broadcast_node<flow::continue_msg> start(graph);
    std::deque<flow::continue_node<flow::continue_msg>> nodes;
    for (const Task& task : tasks) {
      nodes.emplace_back(graph, [&task](flow::continue_msg) { task.run(); }, task.priority);
      for (const size_t before : task.before) flow::make_edge(nodes[before], nodes.back());
      if (task.before.empty()) flow::make_edge(start, nodes.back());
    }
    return best_time([&] { start.try_put({}), graph.wait_for_all(); });
  });
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return std::cerr << "usage: " << argv[0] << " taskflow|onetbb WORKERS\n", 2;
  std::vector<Task> tasks;
  size_t count;
  for (Task task; std::cin >> task.length >> task.priority >> count; tasks.push_back(task)) {
    task.before.resize(count);
    for (size_t& before : task.before) std::cin >> before;
  }
  const auto run = std::string_view(argv[1]) == "taskflow" ? on_taskflow : on_onetbb;
  std::cout << run(tasks, std::stoi(argv[2])) << "\n";
}
