#include "capi/runtime/failure_log.h"

namespace tensormap::capi {

void FailureLog::add_failed(TaskId task, std::string_view name) {
  const std::lock_guard guard(lock_);
  failures_[task].name = name;
}

// If another thread's wait has just reported the cause, this brings it back for the next wait.
void FailureLog::add_skipped(TaskId cause) {
  const std::lock_guard guard(lock_);
  ++failures_[cause].skipped;
}

std::string FailureLog::describe_locked(TaskId cause) const {
  const auto found = failures_.find(cause);
  const bool named = found != failures_.end() && !found->second.name.empty();
  return "task " + std::to_string(cause) + (named ? " (" + found->second.name + ")" : "") +
         " failed";
}

std::string FailureLog::describe(TaskId cause) {
  const std::lock_guard guard(lock_);
  return describe_locked(cause);
}

std::optional<std::string> FailureLog::take_before(TaskId end) {
  const std::lock_guard guard(lock_);
  const auto last = failures_.lower_bound(end);
  if (last == failures_.begin()) return std::nullopt;
  size_t failed = 0, skipped = 0;
  for (auto each = failures_.begin(); each != last; ++each, ++failed)
    skipped += each->second.skipped;
  std::string text = describe_locked(failures_.begin()->first) + "; in all, " +
                     std::to_string(failed) + " failed and " + std::to_string(skipped) + " skipped";
  failures_.erase(failures_.begin(), last);
  return text;
}

}  // namespace tensormap::capi
