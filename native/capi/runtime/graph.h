// Tasks that were recorded instead of run, with their edges.
#pragma once

#include <memory>
#include <vector>

#include "capi/runtime/ring_heap.h"
#include "capi/runtime/task.h"
#include "scheduler/job_graph.h"

struct tm_graph {
  uint64_t runtime_serial;
  std::shared_ptr<tensormap::JobGraph> jobs = std::make_shared<tensormap::JobGraph>();
  std::vector<tensormap::capi::Task::Owner> tasks{};
  std::vector<tensormap::capi::RingHeap::Hold> buffers{};
};

namespace tensormap::capi {

// A graph in the making.
class Capture {
 public:
  Capture(uint64_t runtime_serial, Method method)
      : graph_(new tm_graph{runtime_serial}), map_(std::nullopt, method) {}

  // Gives the task's place in the graph.
  TaskId add(Task::Owner task, std::span<const Access> accesses);
  // Throws if add() ran out of memory halfway.
  std::unique_ptr<tm_graph> finish();

 private:
  std::unique_ptr<tm_graph> graph_;
  TensorMap map_;
  std::vector<TaskId> before_;
  bool broken_ = false;
};

}  // namespace tensormap::capi
