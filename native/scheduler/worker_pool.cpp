#include "scheduler/worker_pool.h"

#include <algorithm>

namespace tensormap {
namespace {

// Beyond this, workers share queues, so that a look at all of them stays cheap.
constexpr int kMostLocalQueues = 64;
constexpr size_t kWakeAtOnce = 2;

// One more than the workers, for the threads that help while they wait.
size_t local_queues(int workers) { return std::min(workers + 1, kMostLocalQueues); }

int cpus() {
  static const int count = usable_cpus();
  return count;
}

}  // namespace

WorkerPool::WorkerPool(int workers, Host* host)
    : size_(workers),
      most_spinning_(cpus()),
      host_(host),
      // The GIL lets one worker at a time near the Python lane's queues.
      lanes_{LaneQueues(local_queues(workers)),
             LaneQueues(host && !host->exclusive() ? local_queues(workers) : 1)},
      waiters_(workers),
      idle_(workers) {
  if (host && host->exclusive()) gil_.emplace(ready(Lane::python), workers);
}

void WorkerPool::push(TaskSlot& task) {
  const TaskId id = task.id.load(std::memory_order_relaxed);
  const ReadyTask entry{{task.priority, Rank::kAtSubmit, id}, &task};
  ready(task.lane).submitted().push({&entry, 1});
}

void WorkerPool::note_priority() {
  if (!has_priorities()) has_priorities_ = true;
}

int32_t WorkerPool::highest_priority() {
  const int32_t native = ready(Lane::native).highest_priority();
  return host_ ? std::max(native, ready(Lane::python).highest_priority()) : native;
}

size_t WorkerPool::backlog() {
  const size_t python = gil_ ? gil_->workers_wanted() : host_ ? ready(Lane::python).size() : 0;
  return ready(Lane::native).size() + python + wide_.missing();
}

void WorkerPool::wake_more() {
  if (!idle_.any_sleeping()) return;
  const size_t wanted = backlog() + needs_watcher();
  if (wanted > 0) idle_.wake(static_cast<int>(std::min(wanted, idle_.searching() + kWakeAtOnce)));
}

void WorkerPool::stop() {
  stopping_ = true;
  idle_.wake(INT32_MAX);
}

}  // namespace tensormap
