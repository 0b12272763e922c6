// Runs a graph whose edges are known, with no analysis.
#pragma once

#include <memory>

#include "scheduler/job_graph.h"
#include "scheduler/scheduler.h"

namespace tensormap {

// One run of a graph, driven by one thread in slices:
//
//   Replay replay(scheduler, graph);
//   while (!replay.reserve(slice)) look_for_signals();
//   ...  // job i will have the id replay.first_id() + i
//   while (!replay.advance(slice)) look_for_signals();
//
// The jobs are not in the map, so no other task is accepted from the reservation until the last of
// them ends. Tiny native jobs may run in a row on one worker, each with its own id and outcome.
class Replay {
 public:
  // Throws std::invalid_argument if a job names a queue that the scheduler lacks.
  Replay(Scheduler& scheduler, std::shared_ptr<const JobGraph> graph);
  Replay(const Replay&) = delete;
  Replay& operator=(const Replay&) = delete;
  ~Replay() { give_up(); }

  // True once this replay has the scheduler to itself and all earlier tasks have finished.
  // Throws std::logic_error if the scheduler has stopped.
  bool reserve(Duration timeout);
  TaskId first_id() const { return first_id_; }  // after `reserve`

  // Submits jobs as the window allows. True once all have finished; the reservation is then over.
  bool advance(Duration timeout);

  // Submits no more, and never waits. Returns n: the jobs from position n on are never called, and
  // those before it are tasks like any other, which end by themselves. To keep their arguments
  // alive until then, wait_for_all_before(first_id() + n).
  size_t give_up();

 private:
  enum class Stage : uint8_t { unreserved, reserved, alone, in_row, scheduling, over };

  void begin();
  void end_row();
  bool submit_some();

  Scheduler& scheduler_;
  const std::shared_ptr<const JobGraph> graph_;
  Stage stage_ = Stage::unreserved;
  TaskId first_id_ = 0;
  size_t submitted_ = 0;
  bool had_row_ = false;
  Instant began_;
  std::vector<TaskSlot*> ready_;  // scratch
};

}  // namespace tensormap
