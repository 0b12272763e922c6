#include "capi/runtime/task.h"

#include <cstring>
#include <new>

#include "capi/runtime/runtime.h"

namespace tensormap::capi {

using Ending = Trace::Ending;

Task::Owner Task::make(tm_runtime& runtime, const tm_task& given, bool in_graph) {
  if (!given.function) refuse_null("function");
  check_range("argument_size", given.argument_size, 0, INT32_MAX);
  if (given.argument_size && !given.argument) refuse_null("argument");
  const uint16_t queue = runtime.queues.find(given.queue);
  const std::string_view name = given.name ? given.name : "";

  Owner task(new (operator new(sizeof(Task) + given.argument_size + name.size())) Task());
  char* const copies = reinterpret_cast<char*>(task.get() + 1);
  task->runtime_ = &runtime;
  task->function_ = given.function;
  task->skipped_ = given.skipped;
  task->argument_ = given.argument_size ? std::memcpy(copies, given.argument, given.argument_size)
                                        : given.argument;
  task->name_ = {copies + given.argument_size,
                 name.copy(copies + given.argument_size, name.size())};
  task->priority_ = given.priority;
  task->queue_ = queue;
  task->in_graph_ = in_graph;
  return task;
}

Outcome Task::run(void* argument, const Turn& turn) {
  Task& task = *static_cast<Task*>(argument);
  tm_runtime& runtime = *task.runtime_;
  const Instant start = runtime.trace ? Clock::now() : Instant();
  tm_outcome outcome = TM_DONE;
  if (turn.cause) {
    runtime.failures.add_skipped(*turn.cause);
    if (task.skipped_) task.skipped_(task.argument_, *turn.cause);
  } else {
    const tm_turn told{sizeof told, turn.worker - runtime.first_worker(task.queue_), turn.id,
                       &runtime};
    outcome = task.function_(task.argument_, &told);
  }
  if (runtime.trace) task.run_ = {turn.worker, start, Clock::now(), outcome == TM_PENDING};
  if (outcome == TM_PENDING) {
    runtime.pending.park(turn.id, task);
    return Outcome::pending;
  }
  task.end(turn.id, turn.cause           ? Ending::skipped
                    : outcome == TM_DONE ? Ending::done
                                         : Ending::failed);
  return outcome == TM_DONE ? Outcome::done : Outcome::failed;
}

void Task::end(TaskId id, Ending ending) {
  if (ending == Ending::failed) runtime_->failures.add_failed(id, name_);
  if (runtime_->trace) runtime_->trace->add_task(id, name_, run_, ending);
  if (!in_graph_) Delete()(this);
}

void PendingTasks::park(TaskId id, Task& task) {
  std::unique_lock guard(lock_);
  if (const auto early = early_.extract(id)) {
    guard.unlock();
    task.end(id, early.mapped());
  } else {
    parked_.emplace(id, &task);
  }
}

bool PendingTasks::complete(tm_runtime& runtime, TaskId id, bool failed) {
  const Ending ending = failed ? Ending::failed : Ending::done;
  const Outcome outcome = failed ? Outcome::failed : Outcome::done;
  std::unique_lock guard(lock_);
  if (const auto parked = parked_.extract(id)) {
    parked.mapped()->end(id, ending);
    guard.unlock();  // the runtime may be destroyed as soon as the task is over
    return runtime.scheduler.complete(id, outcome);
  }
  const auto [note, is_new] = early_.emplace(id, ending);
  if (is_new && runtime.scheduler.complete(id, outcome)) return true;
  if (is_new) early_.erase(note);
  return false;
}

}  // namespace tensormap::capi
