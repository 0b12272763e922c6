#include "scheduler/pacer.h"

#include <algorithm>

namespace tensormap {
namespace {

constexpr Duration kEpoch = std::chrono::microseconds(1500);
constexpr uint64_t kFewestTasksInEpoch = 4;
constexpr int kMostEpochsBetweenTrials = 64, kEpochsOfTrust = 16;
constexpr int kCalmEpochs = 8, kLongestRespite = 128;

}  // namespace

void Pacer::count(uint32_t tasks, Instant now, Duration cpu) {
  if (now > counted_until_) {  // callers read the clock before they get their turn
    busy_ += now - counted_until_;
    counted_until_ = now;
  }
  tasks_ += tasks;
  cpu_ += cpu;
  if (busy_ < kEpoch || tasks_ < kFewestTasksInEpoch) return;
  end_epoch(busy_ / tasks_);
  busy_ = cpu_ = {};
  tasks_ = 0;
}

void Pacer::stalled(Instant now) {
  if (parallel()) return;
  // One stall may be an accident. If they keep coming, long tasks are mixed with the short ones.
  respite_ = serial_epochs_ < kCalmEpochs ? std::min(4 * respite_ + 1, kLongestRespite) : 0;
  respite_left_ = respite_;
  serial_epochs_ = 0;
  if (on_trial_) {
    end_trial(false);
  } else {
    set_parallel(true);
    epochs_between_trials_ = epochs_to_trial_ = 1;
  }
  counted_until_ = now;
  busy_ = cpu_ = {};
  tasks_ = 0;
}

void Pacer::end_epoch(Duration cost) {
  if (!parallel()) serial_epochs_ = std::min(serial_epochs_ + 1, kCalmEpochs);
  if (respite_left_ > 0) {
    --respite_left_;
  } else if (parallel() && cpu_ * 2 > busy_ * 3) {
    on_trial_ = false;
    epochs_to_trial_ = std::max(epochs_to_trial_, kEpochsOfTrust);
  } else if (on_trial_) {
    const Duration shared = parallel() ? cost : cost_to_beat_,
                   alone = parallel() ? cost_to_beat_ : cost;
    // A tie goes to one worker for short tasks, since more only keep cores from other work. For
    // long ones it goes to all, who lose little if they are wrong.
    const bool share = alone * 20 < ceiling_ ? shared * 10 < alone * 9 : shared * 4 < alone * 5;
    end_trial(share == parallel());
  } else if (cost >= ceiling_) {
    set_parallel(true);
  } else if (cost * (parallel() ? workers_ : 1) < floor_) {
    set_parallel(false);
  } else if (--epochs_to_trial_ <= 0) {
    on_trial_ = true;
    cost_to_beat_ = cost;
    set_parallel(!parallel());
  }
}

void Pacer::end_trial(bool won) {
  on_trial_ = false;
  if (!won) set_parallel(!parallel());
  epochs_between_trials_ = won ? 4 : std::min(epochs_between_trials_ * 8, kMostEpochsBetweenTrials);
  epochs_to_trial_ = epochs_between_trials_;
}

}  // namespace tensormap
