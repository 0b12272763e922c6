// Who gets the GIL: how many workers serve the Python lane, and when a submitter lets them in.
#pragma once

#include <atomic>

#include "scheduler/lane_queues.h"
#include "scheduler/pacer.h"
#include "scheduler/signal.h"

namespace tensormap {

// The pacer makes the lane *serial* or *parallel*. A serial lane admits one worker. Its task might
// block, even on a task that is queued behind it, so while tasks are queued one idle worker is the
// *watcher*: it makes the lane parallel if no task ends between two of its looks.
class GilTurns {
 public:
  static constexpr Duration kBetweenLooks = std::chrono::microseconds(500);

  GilTurns(const LaneQueues& ready, int workers);

  bool parallel() const { return pacer_.parallel(); }
  bool admits_worker() const { return joined_ == 0 || parallel(); }
  bool crowded() const { return joined_ > 1 && !parallel(); }
  size_t workers_wanted() const;  // to run tasks

  // A worker's stay: `join`, take the GIL, `start`, run tasks, drop the GIL, `leave`.
  class Stay {
   public:
    explicit Stay(GilTurns& turns) : turns_(turns) { ++turns_.joined_; }
    void start();
    bool note_progress(Instant now);  // after each task; true if the lane has become parallel
    void leave();

   private:
    Duration cpu_since_last_count();

    GilTurns& turns_;
    uint32_t uncounted_ = 0;
    Duration cpu_{};
  };

  bool needs_watcher() const { return !watched_ && !admits_worker() && ready_.size() > 0; }
  // The progress so far if the caller has become the watcher, which must then call `end_watch`.
  std::optional<uint64_t> begin_watch();
  void end_watch(uint64_t progress, bool timed_out);

  bool should_give_way(Instant now);
  void give_way();  // the lane may be parallel afterwards

 private:
  bool busy() const { return joined_ > 0 || ready_.size() > 0; }
  void check_for_stall(uint64_t progress);

  const LaneQueues& ready_;
  alignas(64) std::atomic<int> joined_{0};
  std::atomic<int> started_{0};
  std::atomic<bool> watched_{false};
  SpinLock lock_;  // guards the pacer, and changes of `started_`
  Pacer pacer_;
  alignas(64) std::atomic<uint64_t> progress_{0};  // changes when a task ends
  alignas(64) std::atomic<Instant> turn_start_{};  // since when the submitters have had the GIL
  Signal idle_;
};

}  // namespace tensormap
