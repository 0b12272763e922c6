// Runs jobs on a pool of workers, each after the earlier jobs that it conflicts with.
#pragma once

#include <optional>
#include <span>
#include <thread>
#include <vector>

#include "map/tensor_map.h"
#include "scheduler/dispatcher.h"
#include "scheduler/window.h"

namespace tensormap {

// What hosted jobs run in: an interpreter. Every call is made on the worker in question, with no
// lock of the scheduler held.
class Host {
 public:
  virtual ~Host() = default;
  virtual bool exclusive() const = 0;  // one thread at a time can be inside
  virtual void worker_started() = 0;
  virtual void enter() = 0;
  virtual void leave() = 0;
  virtual void worker_stopping() = 0;
};

// Jobs whose order is known beforehand. Job i follows the jobs before[starts[i]..starts[i + 1]).
struct Plan {
  std::vector<Job> jobs;
  std::vector<size_t> starts{0};
  std::vector<uint32_t> before;
};

// Built for one thread that submits about a million jobs a second, which may each be as short as
// that. Analysis runs on the submitting thread under `submit_lock_`, which workers never take to
// run a job. Jobs must not throw, and must not wait for the scheduler that runs them.
//
// Every wait has a timeout and returns false when it expires, so that a host can look for signals.
class Scheduler {
 public:
  static constexpr int kMostWorkers = 4096;

  struct Options {
    int workers = 0;         // 0: one for each bit of the mask, or else each usable CPU
    uint64_t core_mask = 0;  // workers take its CPUs in turn; 0 pins none
    size_t window = 16384;
    Method method = Method::exact;
  };

  // The calling thread, if it is a worker.
  struct Worker {
    Scheduler* scheduler;
    int index;
    std::optional<TaskId> retry_after;  // a job sets this to be run again once that task is done
  };
  static Worker* this_worker();

  explicit Scheduler(const Options& options, Host* host = nullptr);
  ~Scheduler();  // waits for every job

  int workers() const { return static_cast<int>(threads_.size()); }
  bool forked() const { return generation_ != fork_generation(); }  // if so, call nothing else
  bool wide(Lane lane) const { return dispatcher_.wide(lane); }

  // Adds a job that follows its conflicts and the tasks in `after`. `accepted(id)` is called under
  // the lock, before the job can start. False, with nothing changed, if there is no room.
  template <class Accepted>
  bool try_submit(Job job, std::span<const Access> accesses, std::span<const TaskId> after,
                  Accepted accepted) {
    std::unique_lock guard(submit_lock_);
    if (reserved_ || !make_room()) return false;
    analyse(accesses, after);
    accepted(window_.next());
    Slot* ready = window_.open(job, before_);
    guard.unlock();
    if (ready) dispatcher_.push({&ready, 1});
    return true;
  }

  // A plan's jobs are not in the map, so nothing else may be live beside them: reserve, wait for
  // the earlier tasks, submit the plan, wait for it, and release. Meanwhile there is no room.
  bool try_reserve();
  void release();
  // Submits the jobs from `position` on, as many as fit, and returns the new position. The jobs
  // before `begin` have been run by other means.
  size_t submit_plan(const Plan& plan, size_t begin, size_t position);

  TaskId next_id();
  TaskId oldest_unfinished();  // `next_id()` if there is none
  bool finished(TaskId task) const { return window_.finished(task); }

  // The tasks that a job with these accesses would follow: all that are not retired, and the
  // unfinished ones.
  std::vector<TaskId> users(std::span<const Access> accesses);
  std::vector<TaskId> conflicts(std::span<const Access> accesses);

  bool wait_for(TaskId task, Duration timeout) { return window_.wait_for(task, timeout); }
  bool wait_for_all_before(TaskId end, Duration timeout);
  void wait_for_room(Duration timeout);    // another thread may take it first
  void wait_while_full(Duration timeout);  // the same, for the thread that has reserved

  bool should_give_way(Instant now) { return dispatcher_.should_give_way(now); }
  void give_way() { dispatcher_.give_way(); }

  // Waits for every job and ends the workers. There is no room from then on.
  void stop();

 private:
  bool make_room();
  void analyse(std::span<const Access> accesses, std::span<const TaskId> after);
  void work(int index, int cpu);
  void serve(Slot* first, Worker& worker, std::vector<Slot*>& released);
  void execute(Slot& slot, Worker& worker, std::vector<Slot*>& released);

  const unsigned generation_ = fork_generation();
  Host* const host_;
  Window window_;
  std::vector<Dispatcher::Seat> seats_;
  Dispatcher dispatcher_;
  std::vector<std::thread> threads_;
  std::once_flag stopped_;
  Signal released_;

  alignas(64) SpinLock submit_lock_;  // guards these, and the window's `next` and `oldest`
  std::atomic<bool> reserved_{false};
  TensorMap map_;
  std::vector<TaskId> before_;
};

}  // namespace tensormap
