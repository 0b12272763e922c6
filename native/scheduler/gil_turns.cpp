#include "scheduler/gil_turns.h"

#include <algorithm>
#include <utility>

namespace tensormap {
namespace {

using namespace std::chrono_literals;

constexpr auto relaxed = std::memory_order_relaxed;
constexpr Duration kNeverShared = 8us, kAlwaysShared = 1ms;  // tasks of this length
constexpr uint32_t kCountEvery = 32;                         // tasks, or sooner after so long:
constexpr Duration kCountAfter = 50us;
constexpr int kMostEntering = 2;

// With short tasks, submitting and running alternate in long turns. Long tasks need the GIL only
// for moments, so they get many short turns.
constexpr Duration kLongTurn = 2ms, kShortTurn = 150us, kLongestPause = 50ms;
constexpr uint64_t kManyTasks = 32;  // in one short turn

}  // namespace

GilTurns::GilTurns(const LaneQueues& ready, int workers)
    : ready_(ready), pacer_(kNeverShared, kAlwaysShared, workers), turn_(kShortTurn) {}

size_t GilTurns::places() const {
  return parallel() ? std::max(kMostEntering - entering_, 0) : joined_ == 0;
}

void GilTurns::Stay::start() {
  --turns_.entering_;
  cpu_since_last_count();
  counted_ = Clock::now();
  std::lock_guard guard(turns_.lock_);
  if (turns_.started_++ == 0) turns_.pacer_.resume(counted_);
  turns_.progress_.fetch_add(1, relaxed);
}

bool GilTurns::Stay::note_progress(Instant now) {
  turns_.progress_.store(turns_.progress_.load(relaxed) + 1, relaxed);  // the GIL is held
  if (++uncounted_ < kCountEvery && now - counted_ < kCountAfter) return false;
  counted_ = now;
  const bool was_parallel = turns_.parallel();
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
  if (turns_.ready_.size() > 0) return;
  ++turns_.drains_;
  turns_.drained_.notify();
}

// A system call, for a figure that matters only while the lane is parallel.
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
  if (parallel()) return held > turn_.load(relaxed);
  return held > kLongTurn || started_ > 0;  // the submitter came in when a task let go
}

void GilTurns::give_way() {
  parallel() ? pause_while_parallel() : pause_while_serial();
  turn_start_.store(Clock::now(), relaxed);
}

void GilTurns::pause_while_serial() {
  for (const Instant deadline = Clock::now() + kLongestPause; Clock::now() < deadline;) {
    const uint64_t progress = progress_.load(relaxed);
    if (drained_.wait(kBetweenLooks, [&] { return !busy(); }) || parallel()) return;
    check_for_stall(progress);
    if (progress_.load(relaxed) == progress) return;
  }
}

// Many short tasks may run beside a few long ones. If the workers then keep up with the submitters,
// longer turns starve nobody, and save handing the GIL back and forth.
void GilTurns::pause_while_parallel() {
  const Instant deadline = Clock::now() + kLongTurn;
  const uint64_t first = progress_.load(relaxed), drains = drains_;
  const auto ran_many = [&](uint64_t since) {
    return progress_.load(relaxed) - since >= kManyTasks;
  };
  const auto caught_up = [&] { return !busy() || (drains_ != drains && ran_many(first)); };
  for (uint64_t seen = first; !drained_.wait(kShortTurn, caught_up);
       seen = progress_.load(relaxed)) {
    if (!ran_many(seen) || Clock::now() > deadline) break;
  }
  const Duration turn = turn_.load(relaxed);
  turn_.store(ran_many(first) ? std::min(2 * turn, kLongTurn) : std::max(turn / 2, kShortTurn),
              relaxed);
}

}  // namespace tensormap
