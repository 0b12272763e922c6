#include "scheduler/gil_turns.h"

#include <algorithm>
#include <utility>

namespace tensormap {
namespace {

using namespace std::chrono_literals;

constexpr auto relaxed = std::memory_order_relaxed;
constexpr Duration kNeverShared = 8us, kAlwaysShared = 1ms;  // tasks of this length
constexpr uint32_t kCountEvery = 8;                          // tasks of a serial lane

// With short tasks, submitting and running alternate in long turns. Long tasks need the GIL only
// for moments, so they get many short turns.
constexpr Duration kLongTurn = 2ms, kShortTurn = 150us, kLongestPause = 50ms;

}  // namespace

GilTurns::GilTurns(const LaneQueues& ready, int workers)
    : ready_(ready), pacer_(kNeverShared, kAlwaysShared, workers) {}

size_t GilTurns::workers_wanted() const {
  if (parallel()) return ready_.size();
  return joined_ == 0 && ready_.size() > 0;
}

void GilTurns::Stay::start() {
  cpu_since_last_count();
  const Instant now = Clock::now();
  std::lock_guard guard(turns_.lock_);
  if (turns_.started_++ == 0) turns_.pacer_.resume(now);
  turns_.progress_.fetch_add(1, relaxed);
}

bool GilTurns::Stay::note_progress(Instant now) {
  turns_.progress_.store(turns_.progress_.load(relaxed) + 1, relaxed);  // the GIL is held
  const bool was_parallel = turns_.parallel();
  if (++uncounted_ < kCountEvery && !was_parallel) return false;
  const Duration cpu = cpu_since_last_count();
  std::lock_guard guard(turns_.lock_);
  turns_.pacer_.count(std::exchange(uncounted_, 0), now, cpu);
  return turns_.parallel() && !was_parallel;
}

void GilTurns::Stay::leave() {
  const Instant now = Clock::now();
  turns_.lock_.lock();
  turns_.pacer_.count(uncounted_, now);
  --turns_.started_;
  turns_.lock_.unlock();
  --turns_.joined_;
  if (!turns_.busy()) turns_.idle_.notify();
}

// Only a parallel lane's tasks are long enough to pay for the system call.
Duration GilTurns::Stay::cpu_since_last_count() {
  const Duration before = std::exchange(cpu_, turns_.parallel() ? thread_cpu_time() : 0s);
  return before > 0s && cpu_ > 0s ? cpu_ - before : 0s;
}

std::optional<uint64_t> GilTurns::begin_watch() {
  if (!needs_watcher() || watched_.exchange(true)) return std::nullopt;
  return progress_.load(relaxed);
}

void GilTurns::end_watch(uint64_t progress, bool timed_out) {
  if (timed_out && ready_.size() > 0) check_for_stall(progress);
  watched_ = false;
}

void GilTurns::check_for_stall(uint64_t progress) {
  std::lock_guard guard(lock_);
  if (started_ > 0 && progress_.load(relaxed) == progress) pacer_.stalled(Clock::now());
}

bool GilTurns::should_give_way(Instant now) {
  if (!busy()) {
    turn_start_.store(now, relaxed);
    return false;
  }
  const Duration held = now - turn_start_.load(relaxed);
  if (parallel()) return held > kShortTurn;
  return held > kLongTurn || started_ > 0;  // the submitter came in when a task let go
}

void GilTurns::give_way() {
  const Instant deadline = Clock::now() + kLongestPause;
  const auto idle = [&] { return !busy(); };
  for (;;) {
    const uint64_t progress = progress_.load(relaxed);
    const bool was_parallel = parallel();
    if (idle_.wait(was_parallel ? kShortTurn : kBetweenLooks, idle) || was_parallel) break;
    check_for_stall(progress);
    if (progress_.load(relaxed) == progress || Clock::now() > deadline) break;
  }
  turn_start_.store(Clock::now(), relaxed);
}

}  // namespace tensormap
