// When and where each task ran, in Chrome's trace event format, which Perfetto opens.
#pragma once

#include <deque>
#include <iosfwd>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "platform/clock.h"
#include "scheduler/job.h"

namespace tensormap::capi {

// Any thread may call anything. If memory runs out, write() throws rather than show a part.
class Trace {
 public:
  enum class Ending : uint8_t { none, done, failed, skipped };
  struct Run {
    int worker;
    Instant start, stop;  // of the task's function
    bool pending = false;
  };

  void add_edges(TaskId task, std::span<const TaskId> before) noexcept;
  void add_task(TaskId task, std::string_view name, const Run& run, Ending ending) noexcept;

  void write(std::ostream& out, std::span<const std::string> worker_names);

 private:
  struct Task {
    Ending ending = Ending::none;
    std::string name;
    Run run;
    Instant end;
    std::vector<TaskId> before;
  };

  template <class Change>
  void update(TaskId task, Change&& change) noexcept;
  void write_task(std::ostream& out, TaskId id, size_t& arrows) const;

  const Instant origin_ = Clock::now();
  std::mutex lock_;
  std::deque<Task> tasks_;  // by id
  bool incomplete_ = false;
};

}  // namespace tensormap::capi
