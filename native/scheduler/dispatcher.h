// The ready queues, and which workers are awake to serve them.
#pragma once

#include <array>
#include <atomic>
#include <span>
#include <vector>

#include "scheduler/pacer.h"
#include "scheduler/window.h"

namespace tensormap {

// Each lane is a FIFO of ready tasks. A worker joins a lane, takes tasks until none is left, and
// leaves. A lane is open if it has a ready task and either no worker or a wide pacer.
//
// A wake-up costs as much as ten short tasks, so at most one worker is woken at a time, none while
// another is searching, and whoever finds work wakes the next. No ready task is left behind:
//  - if a lane is open and a worker is idle, one is searching;
//  - if a narrow lane has ready tasks and a worker is idle, one is searching or is the watcher,
//    which widens the lane when no task finishes between two of its looks.
//
// `lock_` guards every field. The atomics are hints that may also be read without it; they order
// nothing, so they are relaxed.
class Dispatcher {
 public:
  // What the dispatcher knows of one worker.
  struct Seat {
    Signal signal;
    std::atomic<bool> woken{false};
  };

  Dispatcher(int workers, bool host_is_exclusive);

  void push(std::span<Slot* const> tasks);

  // Sleeps until a lane is open, joins it and returns its first task. Null after `stop`.
  Slot* join(Seat& seat);

  // The worker that joined can now run tasks: for the hosted lane, it has entered the host.
  void start(Lane lane);

  // Tells the pacer of `finished` more tasks.
  void count(Lane lane, uint32_t finished, Instant now, Duration cpu);

  // The lane's next task, or null if there is none for this worker, which must then leave.
  Slot* take(Lane lane);

  void leave(Lane lane, uint32_t finished);

  // A worker calls this after each task. False if the lane has workers to spare.
  bool beat(Lane lane);

  bool wide(Lane lane) const { return of(lane).pacer.wide(); }

  // Whether a thread that holds an exclusive host, and goes on submitting, should let go of it now
  // and call `give_way`. Otherwise the workers would get the host only when it is taken by force.
  bool should_give_way(Instant now);
  void give_way();

  void stop();

 private:
  struct alignas(64) Queue {
    Queue(Duration floor, Duration ceiling, int workers) : pacer(floor, ceiling, workers) {}
    bool open() const { return head && (joined.load(relaxed) == 0 || pacer.wide()); }
    bool crowded() const { return !pacer.wide() && joined.load(relaxed) > 1; }
    Slot* pop();

    Slot *head = nullptr, *tail = nullptr;
    alignas(64) std::atomic<int> joined{0};
    std::atomic<int> running{0};  // joined and started
    Pacer pacer;
    alignas(64) std::atomic<uint64_t> beats{0};  // changes when a task of a narrow lane finishes
  };
  using Guard = std::unique_lock<SpinLock>;
  static constexpr auto relaxed = std::memory_order_relaxed;

  Queue& of(Lane lane) { return queues_[static_cast<size_t>(lane)]; }
  const Queue& of(Lane lane) const { return queues_[static_cast<size_t>(lane)]; }
  Queue* open_queue();
  void unlock_and_summon(Guard& guard);
  void spin();
  void sleep(Seat& seat, Guard& guard);

  alignas(64) SpinLock lock_;
  int searching_ = 0;  // idle but awake, or woken
  bool stopping_ = false;
  Seat* watcher_ = nullptr;
  std::vector<Seat*> sleepers_;  // the watcher included
  std::array<Queue, 2> queues_;
  alignas(64) std::atomic<bool> any_open_{false};     // what a spinning worker polls
  alignas(64) std::atomic<bool> hosted_busy_{false};  // that lane has a task, ready or running
  std::atomic<Instant> turn_start_{};                 // since when the submitters have had the host
  Signal hosted_idle_;
};

}  // namespace tensormap
