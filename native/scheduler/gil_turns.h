// Who gets the GIL: how many workers serve the Python lane, and when a submitter lets them in.
#pragma once

#include <algorithm>
#include <atomic>

#include "scheduler/lane_queues.h"
#include "scheduler/pacer.h"
#include "scheduler/signal.h"

namespace tensormap {

// The pacer makes the lane *serial* or *parallel*. A serial lane admits one worker. Its task might
// block, even on a task that is queued behind it, so while tasks are queued one idle worker is the
// *watcher*: it makes the lane parallel if no task ends between two of its looks.
//
// A parallel lane admits any number, but only two at a time wait to get in. One of those has the
// GIL as soon as a task drops it, and lets the next come. More would only fight over it.
class GilTurns {
 public:
  static constexpr Duration kBetweenLooks = std::chrono::microseconds(500);

  GilTurns(const LaneQueues& ready, int workers);

  bool parallel() const { return pacer_.parallel(); }
  bool admits_worker() const { return places() > 0; }
  bool crowded() const { return joined_ > 1 && !parallel(); }
  size_t workers_wanted() const { return std::min(ready_.size(), places()); }

  // A worker's stay: `join`, take the GIL, `start`, run tasks, drop the GIL, `leave`.
  class Stay {
   public:
    explicit Stay(GilTurns& turns) : turns_(turns) { ++turns_.joined_, ++turns_.entering_; }
    void start();                     // the lane may admit another afterwards
    bool note_progress(Instant now);  // after each task; true if the lane has become parallel
    void leave();

   private:
    Duration cpu_since_last_count();

    GilTurns& turns_;
    uint32_t uncounted_ = 0;
    Instant counted_;
    Duration cpu_{};
  };

  bool needs_watcher() const {
    return !watched_ && !parallel() && joined_ > 0 && ready_.size() > 0;
  }
  // The progress so far if the caller has become the watcher, which must then call `end_watch`.
  std::optional<uint64_t> begin_watch();
  void end_watch(uint64_t progress, bool timed_out);

  bool should_give_way(Instant now);
  void give_way();  // the lane may be parallel afterwards

 private:
  size_t places() const;
  bool busy() const { return joined_ > 0 || ready_.size() > 0; }
  void check_for_stall(uint64_t progress);
  void pause_while_serial();
  void pause_while_parallel();

  const LaneQueues& ready_;
  alignas(64) std::atomic<int> joined_{0}, entering_{0};
  std::atomic<int> started_{0};
  std::atomic<bool> watched_{false};
  SpinLock lock_;  // guards the pacer, and changes of `started_`
  Pacer pacer_;
  alignas(64) std::atomic<uint64_t> progress_{0};  // changes when a task ends
  alignas(64) std::atomic<Instant> turn_start_{};  // since when the submitters have had the GIL
  std::atomic<Duration> turn_;       // for how long they keep it, while the lane is parallel
  std::atomic<uint64_t> drains_{0};  // times that a worker has left with nothing queued
  Signal drained_;
};

}  // namespace tensormap
