// The map of the tasks whose accesses are final, and which so can get their edges.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "map/tensor_map.h"
#include "scheduler/window.h"

namespace tensormap {

// Tasks may enter out of the order of their ids (late_accesses.h), so the map knows each by a
// serial number of its own. The caller holds the scheduler's submit lock.
class EnteredTasks {
 public:
  EnteredTasks(Window& window, Method method)
      : window_(window), map_(std::make_unique<TensorMap>(std::nullopt, method)) {}

  // Records the accesses, and appends the tasks to follow. If it throws, it records nothing.
  void add(TaskRef task, std::span<const Access> accesses, std::vector<TaskRef>& before) {
    if (next_serial_ % Window::kSweepEvery == 0) sweep();
    map_->add_task(next_serial_, accesses, serials_);
    tasks_.push(next_serial_++, task);
    translate(before);
  }

  // The answer of `add`, recording nothing.
  void conflicts(std::span<const Access> accesses, std::vector<TaskRef>& before) {
    map_->conflicts(accesses, serials_);
    translate(before);
  }

  // A map keeps the memory of its peak. This starts a new one, if that is over `bytes` and every
  // task has finished, and says whether it did.
  bool shrink_beyond(size_t bytes) {
    if (map_->memory() <= bytes) return false;
    sweep();
    if (tasks_.size() > 0) return false;
    map_ = std::make_unique<TensorMap>(std::nullopt, map_->method());
    return true;
  }

 private:
  void translate(std::vector<TaskRef>& tasks) const {
    for (const uint64_t serial : serials_) {
      if (const TaskRef task = tasks_.find(serial); task.slot) tasks.push_back(task);
    }
  }

  void sweep() {
    tasks_.sweep_front([](const TaskList::Item&) {});
    map_->retire(tasks_.size() > 0 ? tasks_.items().front().key : next_serial_);
    if (tasks_.is_mostly_finished(0) && tasks_.is_mostly_finished(window_.unfinished())) {
      tasks_.sweep_all([&](const TaskList::Item& item) { map_->finish(item.key); });
    }
  }

  Window& window_;
  std::unique_ptr<TensorMap> map_;
  TaskList tasks_;  // by serial number
  uint64_t next_serial_ = 0;
  std::vector<uint64_t> serials_;  // scratch
};

}  // namespace tensormap
