#include "scheduler/failures.h"

#include <mutex>

namespace tensormap {
namespace {

constexpr size_t kFewNodes = 16;

}  // namespace

std::optional<TaskId> Failures::check_with_lock(TaskSlot& task) {
  std::lock_guard guard(lock_);
  if (task.spoiled) return task.cause;
  task.accesses->unpack(accesses_);
  const auto cause = earliest_cause(accesses_, task.id);
  if (cause) mark(task, *cause);
  return cause;
}

void Failures::spoil(TaskSlot& task, TaskId cause) {
  std::lock_guard guard(lock_);
  if (task.spoiled) return;
  task.accesses->unpack(accesses_);
  mark(task, cause);
}

std::optional<TaskId> Failures::cause_for(std::span<const Access> accesses, TaskId task) {
  if (!any()) return std::nullopt;
  std::lock_guard guard(lock_);
  return earliest_cause(accesses, task);
}

std::optional<TaskId> Failures::earliest_cause(std::span<const Access> accesses, TaskId task) {
  if (causes_.empty()) return std::nullopt;
  TaskId earliest = task;
  // A view over thousands of spoiled tiles mostly meets the oldest cause of all among the first
  // few.
  for (const size_t limit : {kFewNodes, SIZE_MAX}) {
    bool saw_all = true;
    for (const Access& access : accesses) {
      const auto visit = [&](Id node) {
        for (const auto& [cause, mark] : index_[node]) {
          if (cause >= earliest) return;
          if (task <= mark.first_task || task >= mark.cause->forgiven_from) continue;
          if (index_.overlaps(node, access.footprint)) earliest = cause;
          return;
        }
      };
      if (earliest <= causes_.begin()->first) break;
      saw_all &= index_.visit_candidates(access.footprint, access.write, visit, limit);
    }
    if (saw_all) break;
  }
  return earliest < task ? std::optional(earliest) : std::nullopt;
}

// Marks `accesses_`, which are the task's.
void Failures::mark(TaskSlot& task, TaskId cause) {
  task.cause = cause;
  task.spoiled = true;
  if (accesses_.empty()) return;
  const TaskId id = task.id;
  Cause& record = record_of(cause);
  for (const Access& access : accesses_) {
    const Id node = index_.intern(access.footprint, access.write);
    const auto [at, is_new] = index_[node].try_emplace(cause, Mark{id, &record});
    at->second.first_task = std::min(at->second.first_task, id);
    if (is_new) record.nodes.insert(node);
  }
  publish();
}

Failures::Cause& Failures::record_of(TaskId cause) {
  const auto [at, is_new] = causes_.try_emplace(cause);
  if (const auto end = ends_.upper_bound(cause); is_new && end != ends_.end()) {
    set_forgiven(cause, at->second, *end);
  }
  return at->second;
}

void Failures::set_forgiven(TaskId cause, Cause& record, TaskId from) {
  if (from >= record.forgiven_from) return;
  forgiven_.erase({record.forgiven_from, cause});
  forgiven_.emplace(record.forgiven_from = from, cause);
}

void Failures::forgive(TaskId cause, TaskId from, bool heeded) {
  std::lock_guard guard(lock_);
  if (!heeded && causes_.contains(cause)) {
    drop(cause);
  } else {
    set_forgiven(cause, record_of(cause), from);
  }
  publish();
}

void Failures::forgive_all(TaskId end) {
  std::lock_guard guard(lock_);
  ends_.insert(end);
  for (auto at = causes_.begin(); at != causes_.end() && at->first < end; ++at) {
    set_forgiven(at->first, at->second, end);
  }
  publish();
}

void Failures::purge(TaskId oldest_unfinished) {
  std::lock_guard guard(lock_);
  ends_.erase(ends_.begin(), ends_.upper_bound(oldest_unfinished));
  while (!forgiven_.empty() && forgiven_.begin()->first <= oldest_unfinished) {
    drop(forgiven_.begin()->second);
  }
  publish();
}

void Failures::drop(TaskId cause) {
  const auto record = causes_.extract(cause);
  forgiven_.erase({record.mapped().forgiven_from, cause});
  for (const Id node : record.mapped().nodes) {
    index_[node].erase(cause);
    if (index_[node].empty()) index_.remove(node);
  }
}

void Failures::forget(const Footprint& freed) {
  if (!any()) return;
  std::lock_guard guard(lock_);
  index_.visit_candidates(freed, true, [&](Id node) {
    if (!index_.lies_within(node, freed)) return;
    for (const auto& [cause, mark] : index_[node]) {
      Cause& record = causes_.at(cause);
      record.nodes.erase(node);
      if (record.nodes.empty() && record.forgiven_from == kNoTask) causes_.erase(cause);
    }
    index_[node].clear();
    index_.remove(node);
  });
  publish();
}

size_t Failures::marks() {
  std::lock_guard guard(lock_);
  size_t count = 0;
  for (const auto& [cause, record] : causes_) count += record.nodes.size();
  return count;
}

// Writes only a change, so that the workers keep the cache line.
void Failures::publish() {
  if (any() == index_.empty()) any_ = !index_.empty();
  const bool waiting = !forgiven_.empty() || !ends_.empty();
  if (needs_purge() != waiting) needs_purge_ = waiting;
}

}  // namespace tensormap
