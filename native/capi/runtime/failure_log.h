// The failures that no wait has reported yet.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "scheduler/job.h"

namespace tensormap::capi {

// Any thread may call anything.
class FailureLog {
 public:
  void add_failed(TaskId task, std::string_view name);
  void add_skipped(TaskId cause);

  std::string describe(TaskId cause);  // "task 3 (load) failed"
  // Removes the failures of tasks below `end`, and tells of them, if there are any.
  std::optional<std::string> take_before(TaskId end);

 private:
  struct Failure {
    std::string name;
    size_t skipped = 0;
  };
  std::string describe_locked(TaskId cause) const;

  std::mutex lock_;
  std::map<TaskId, Failure> failures_;
};

}  // namespace tensormap::capi
