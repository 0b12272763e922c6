#include "capi/runtime/options.h"

#include "capi/view.h"

namespace tensormap::capi {

Queues::Queues(const tm_runtime_config& config) {
  options_.method = method_of(config.method);
  if (config.window) options_.window = config.window;
  check_range("queue_count", config.queue_count, 0, Scheduler::kMostWorkers);
  if (config.queue_count == 0) names_.emplace_back("default");
  for (const tm_queue* next = config.queues; names_.size() < config.queue_count;) {
    const tm_queue& queue = sized(next, "a queue");
    next =
        reinterpret_cast<const tm_queue*>(reinterpret_cast<const char*>(next) + queue.struct_size);
    if (queue.workers < 0 || queue.workers > Scheduler::kMostWorkers) {
      throw std::invalid_argument("workers is " + std::to_string(queue.workers) +
                                  ", but must be from 0 to " +
                                  std::to_string(Scheduler::kMostWorkers));
    }
    std::string name = &required(queue.name, "a queue's name");
    if (std::ranges::count(names_, name)) {
      throw std::invalid_argument("two queues are called '" + name + "'");
    }
    if (names_.empty()) {
      options_.workers = queue.workers;
      options_.core_mask = queue.core_mask;
    } else {
      options_.more_queues.push_back({queue.workers, queue.core_mask});
    }
    names_.push_back(std::move(name));
  }
}

uint16_t Queues::find(const char* name) const {
  if (!name) return 0;
  const auto found = std::ranges::find(names_, std::string_view(name));
  if (found != names_.end()) return found - names_.begin();
  std::string known;
  for (const std::string& each : names_) known += (known.empty() ? "'" : ", '") + each + "'";
  throw std::invalid_argument("there is no queue '" + std::string(name) + "', only " + known);
}

}  // namespace tensormap::capi
