// Runs jobs on pools of workers, each after the earlier jobs that it conflicts with.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <type_traits>
#include <vector>

#include "platform/clock.h"
#include "platform/cpus.h"
#include "platform/fork.h"
#include "platform/threads.h"
#include "scheduler/failures.h"
#include "scheduler/job.h"
#include "scheduler/late_accesses.h"
#include "scheduler/row.h"
#include "scheduler/worker_loop.h"

namespace tensormap {

enum class Submitted : uint8_t {
  accepted,
  full,   // the window is full, a replay has the scheduler, or it has stopped
  stale,  // one of the sources is resolved or finished
};

// Any thread may call anything, and a job anything that does not wait. No job and no method of the
// host is called under a lock. Every wait has a timeout and returns false when it expires, so that
// a host can look for signals.
class Scheduler final : private TaskRunner {
 public:
  static constexpr int kMostWorkers = kMostCpus;

  struct QueueOptions {
    int workers = 0;         // 0: one for each bit of the mask, or else each usable CPU
    uint64_t core_mask = 0;  // workers take its CPUs in turn; 0 pins none
  };
  struct Options {
    int workers = 0;  // these two are queue 0's
    uint64_t core_mask = 0;
    size_t window = 16384;  // the most unfinished tasks
    Method method = Method::exact;
    std::vector<QueueOptions> more_queues{};  // queues 1, 2, ..., each with workers of its own
    bool caller_helps = false;  // queue 0 starts one worker fewer, and counts on `help_until`
    // Called on the worker for a skipped job that has only `call`.
    std::function<void(TaskId cause)> call_skipped{};
  };

  // The calling thread, if it is a worker.
  struct Worker {
    Scheduler* scheduler;
    int index;
  };
  static const Worker* this_worker();

  explicit Scheduler(const Options& options, Host* host = nullptr);
  ~Scheduler();
  // Waits for every task, pending ones too, and ends the workers. There is no room from then on.
  void stop();

  int workers() const { return static_cast<int>(threads_.size()); }  // of all queues
  int workers(size_t queue) const { return pools_.at(queue)->size(); }
  size_t queues() const { return pools_.size(); }
  bool forked() const { return generation_ != fork_generation(); }  // if so, call nothing else

  // Submitting.

  // Adds a task that follows its conflicts, the tasks in `after` and its sources. Only accesses
  // carry a failure; `after` and `sources` give order alone. `accepted(id)` is called on this
  // thread under the submit lock, before the job can start; it must not throw or call the
  // scheduler. It may take a second argument: a span of the ids that the task is known to follow so
  // far. Unless the task is accepted, nothing changes. Throws std::invalid_argument for a queue or
  // a task that does not exist.
  template <class Accepted>
  Submitted try_submit(const Job& job, std::span<const Access> accesses,
                       std::span<const TaskId> after, std::span<const Source> sources,
                       Accepted accepted) {
    auto guard = lock();
    if (!has_room()) return Submitted::full;
    if (!analyse(job, accesses, after, sources)) return Submitted::stale;
    if constexpr (std::is_invocable_v<Accepted, TaskId>) {
      accepted(window_.next_id());
    } else {
      accepted(window_.next_id(), predecessors(sources));
    }
    commit(job, sources, guard);
    return Submitted::accepted;
  }

  // Ends a task whose job returns `pending`, or queues it to be run again. One of the two is called
  // for each such return, and may come before it. False, with no effect, if the task has not
  // started, has finished, or has had its call.
  bool complete(TaskId task, Outcome outcome);  // done or failed
  bool resume(TaskId task);

  // Frees the map's memory if that is over `bytes` and no task is in it. False if it did not.
  bool shrink_map_beyond(size_t bytes);

  // Asking and waiting.

  TaskId next_id();
  TaskId oldest_unfinished();  // `next_id()` if there is none
  size_t unfinished();
  size_t unfinished_before(TaskId end);  // linear in the window
  bool finished(TaskId task);            // false for an id that is not given out yet

  bool wait_for(TaskId task, Duration timeout);
  bool wait_for_all_before(TaskId end, Duration timeout);
  void wait_for_room(Duration timeout);  // may return early, and another thread may take the room

  // Runs native jobs of queue 0 on this thread until `done()`, which is called between them. Their
  // Turn::worker is `workers()`. Several threads may help at once.
  bool help_until(const std::function<bool()>& done, Duration timeout);

  // What to wait for until no task below `end` can touch these accesses.
  struct Conflicts {
    std::vector<TaskId> tasks;  // unfinished, ascending
    bool ask_again = false;     // after waiting for them, since some accesses are not known yet
  };
  Conflicts conflicts(std::span<const Access> accesses, TaskId end);

  // Failures. The accesses of a task that fails or is skipped are spoiled, with one cause: the id
  // of a failed task. A later task that conflicts with them is skipped, with the earliest cause.

  // Spoils the accesses of a running or pending task now. Only its first cause counts, and the
  // outcome `failed` stands for fail(task, task). A cause that was forgiven before `task` was
  // submitted must not be given: the task is then a cause itself.
  void fail(TaskId task, TaskId cause);
  // The cause that a task with these accesses and the id `end` would get.
  std::optional<TaskId> cause_for(std::span<const Access> accesses, TaskId end);
  // Tasks with an id from `from` on ignore this cause.
  void forgive(TaskId cause, TaskId from);
  // Tasks with an id from `end` on ignore all causes below it, even those that have yet to fail.
  void forgive_all(TaskId end);
  // This memory was freed: drops the spoiled footprints that lie within it.
  void forget(const Footprint& freed) { failures_.forget(freed); }
  bool has_failures();  // whether anything is spoiled; one load if not

  // Late accesses (late_accesses.h has the method). A producer's job calls these before it
  // publishes its result. One that calls neither gives its consumers nothing.

  std::vector<Consumer> consumers(TaskId producer);  // ascending
  // False, with nothing changed, if a consumer is missing from `gains` or an added source is
  // resolved or finished. A gain for a task that is no longer a consumer is ignored.
  bool resolve(TaskId producer, std::span<const Gain> gains);
  TaskId newest_overtaker() const { return late_.newest_overtaker(); }

  // The GIL. A thread that holds it, and goes on submitting, asks whether it should let go of it
  // now and call `give_way`. Otherwise the workers would get it only when it is taken by force.

  bool should_give_way(Instant now);
  void give_way();
  bool parallel(Lane lane) const;  // false while the pacer keeps the lane to one worker

 private:
  friend class Replay;
  using Guard = std::unique_lock<SpinLock>;
  // A replay has `reserved` the scheduler. If it gives up, its last tasks are `draining`.
  enum class State : uint8_t { open, reserved, draining, stopped };

  Guard lock() {
    Guard guard(submit_lock_);
    if (row_.running()) [[unlikely]]
      row_.catch_up(window_);
    return guard;
  }
  bool is_open() { return state_ == State::open || end_draining(); }
  bool has_room() { return is_open() && !window_.full(); }
  bool end_draining();
  void set_state(State state);
  void purge_failures();

  void check(const Job& job);
  TaskRef earlier_task(TaskId task) const;
  bool analyse(const Job& job, std::span<const Access> accesses, std::span<const TaskId> after,
               std::span<const Source> sources);
  std::span<const TaskId> predecessors(std::span<const Source> sources);
  void commit(const Job& job, std::span<const Source> sources, Guard& guard) noexcept;
  void dispatch(std::span<TaskSlot* const> ready);

  void start_workers(size_t queue, uint64_t core_mask);
  void run(TaskSlot& task, int worker, std::vector<TaskSlot*>& ready) override;
  bool end_pending(TaskId task, TaskSlot::Phase how);
  void conclude(TaskSlot& task, TaskSlot::Phase how, int worker, std::vector<TaskSlot*>& ready);

  const unsigned generation_ = fork_generation();
  const std::function<void(TaskId)> call_skipped_;
  std::vector<std::unique_ptr<WorkerPool>> pools_;  // by queue
  std::vector<Thread> threads_;
  Window window_;
  Failures failures_;
  std::once_flag stopped_;
  std::atomic<int> completing_{0};  // threads in `end_pending`, which `stop` must outlast
  Signal state_changed_;

  // Analysis runs on the submitting thread, under this lock. A worker takes it only to end a task
  // that has consumers. It guards all below, and the submitting side of the window.
  alignas(64) SpinLock submit_lock_;
  std::atomic<State> state_{State::open};
  EnteredTasks entered_;
  LateAccesses late_;
  Row row_;
  std::shared_ptr<const JobGraph> replayed_;  // its tasks point into it

  // From `analyse` to `commit`.
  TaskSlot* new_task_ = nullptr;
  bool new_task_is_held_ = false;
  std::vector<TaskRef> before_;
  std::vector<TaskId> before_ids_;
};

}  // namespace tensormap
