// Decides whether tasks that hold the GIL are worth sharing among workers.
#pragma once

#include <atomic>
#include <cstdint>

#include "platform/clock.h"

namespace tensormap {

// A second worker can make short tasks slower, since they fight over the GIL.
// Where that ends depends on the tasks, so the pacer measures. It divides the lane's busy
// time into epochs, and an epoch's cost is its wall time per task. Now and then it tries the other
// mode for one epoch and keeps the cheaper; a lost trial makes the next one come later.
// Tasks of mixed lengths make that cost noisy, so there is no trial of one worker while several
// are seen to use CPU time at once.
//
// Only speed depends on it. Its owner serialises all calls but `parallel`.
class Pacer {
 public:
  // Tasks shorter than `floor` are never shared and those longer than `ceiling` always are.
  Pacer(Duration floor, Duration ceiling, int workers)
      : floor_(floor), ceiling_(ceiling), workers_(workers) {}

  // True if any number of workers may serve the lane, false if one should.
  bool parallel() const { return parallel_; }

  // The lane goes from no running worker to one.
  void resume(Instant now) { counted_until_ = now; }

  // `tasks` more have finished, and the lane has been busy since the last call. `cpu` is what
  // they used, if that was measured.
  void count(uint32_t tasks, Instant now, Duration cpu = {});

  // The one worker is stuck in a task while others are ready. They may be what it waits for.
  void stalled(Instant now);

 private:
  void end_epoch(Duration cost);
  void end_trial(bool won);
  void set_parallel(bool value) { parallel_ = value; }

  const Duration floor_, ceiling_;
  const int workers_;
  std::atomic<bool> parallel_{true};
  Instant counted_until_;
  Duration busy_{}, cpu_{};
  uint64_t tasks_ = 0;
  bool on_trial_ = false;
  Duration cost_to_beat_{};
  int epochs_between_trials_ = 1, epochs_to_trial_ = 1;
  int serial_epochs_ = 0;               // since the last stall
  int respite_ = 0, respite_left_ = 0;  // epochs that stay parallel after a stall
};

}  // namespace tensormap
