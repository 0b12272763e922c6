// Runs the first jobs of a replay in a row, in one task, for as long as they are tiny and succeed.
//
// The task stands for whichever job it has come to: it takes that job's id whenever anyone looks,
// and ends with the last job's outcome. So the jobs cannot tell that they share a task.
#pragma once

#include <atomic>

#include "scheduler/job_graph.h"
#include "scheduler/window.h"

namespace tensormap {

class Row {
 public:
  // With the submit lock. `task` is the newest, and stands for job 0.
  void begin(const JobGraph& graph, TaskSlot& task, Duration budget);
  void catch_up(Window& window);
  size_t cut();  // lets no more jobs begin, and returns how many have
  void end(Window& window);

  bool running() const { return running_; }

  // The task's job, without the lock.
  Outcome run(int worker);

 private:
  static constexpr uint64_t kCut = uint64_t{1} << 63;

  std::atomic<bool> running_{false};
  const JobGraph* graph_ = nullptr;
  TaskSlot* task_ = nullptr;
  TaskId first_id_ = 0;
  Duration budget_{};
  std::atomic<uint64_t> begun_{0};  // jobs, and kCut
};

}  // namespace tensormap
