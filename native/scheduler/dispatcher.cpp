#include "scheduler/dispatcher.h"

#include <algorithm>

namespace tensormap {
namespace {

using namespace std::chrono_literals;

constexpr Duration kSpin = 60us;    // about two wake-ups
constexpr Duration kPoll = 4us;     // lets short tasks pile up, so that cache lines move in bulk
constexpr Duration kStall = 500us;  // between two looks at a narrow lane

// Turns with an exclusive host. With short tasks, submitting and running alternate in long turns.
// Long tasks need the host only for moments, so they get many short turns.
constexpr Duration kLongTurn = 2ms, kShortTurn = 150us, kLongestPause = 50ms;

// Writes only a change, so that the threads that poll the flag keep their cache line.
void update(std::atomic<bool>& flag, bool value) {
  if (flag.load(std::memory_order_relaxed) != value) flag.store(value, std::memory_order_relaxed);
}

void wake(Dispatcher::Seat& seat) {
  seat.woken.store(true);
  seat.signal.notify();
}

}  // namespace

Dispatcher::Dispatcher(int workers, bool host_is_exclusive)
    : queues_{Queue(400ns, 5us, workers),
              host_is_exclusive ? Queue(8us, 1ms, workers) : Queue(1us, 20us, workers)} {
  sleepers_.reserve(workers);
}

Slot* Dispatcher::Queue::pop() {
  Slot* slot = head;
  head = slot->next;
  if (head) __builtin_prefetch(head, 1);
  return slot;
}

void Dispatcher::push(std::span<Slot* const> tasks) {
  Guard guard(lock_);
  for (Slot* slot : tasks) {
    Queue& queue = of(slot->lane);
    slot->next = nullptr;
    (queue.head ? queue.tail->next : queue.head) = slot;
    queue.tail = slot;
    if (slot->lane == Lane::hosted) update(hosted_busy_, true);
  }
  unlock_and_summon(guard);
}

Dispatcher::Queue* Dispatcher::open_queue() {
  Queue* best = nullptr;
  for (Queue& queue : queues_) {
    if (queue.open() && (!best || queue.joined < best->joined)) best = &queue;
  }
  return best;
}

// Restores the two invariants after any change.
void Dispatcher::unlock_and_summon(Guard& guard) {
  const bool open = open_queue();
  update(any_open_, open);
  const bool unwatched = !watcher_ && (queues_[0].head || queues_[1].head);
  if (searching_ > 0 || sleepers_.empty() || !(open || unwatched)) return guard.unlock();
  Seat* seat = sleepers_.back();
  sleepers_.pop_back();
  if (seat == watcher_) watcher_ = nullptr;
  ++searching_;
  guard.unlock();
  wake(*seat);
}

Slot* Dispatcher::join(Seat& seat) {
  Guard guard(lock_);
  ++searching_;
  for (bool first = true; !stopping_; first = false) {
    if (Queue* queue = open_queue()) {
      --searching_;
      queue->joined.store(queue->joined + 1, relaxed);
      Slot* slot = queue->pop();
      unlock_and_summon(guard);
      return slot;
    }
    if (first && searching_ == 1 && !queues_[0].head && !queues_[1].head) {
      guard.unlock();
      spin();
      guard.lock();
    } else {
      sleep(seat, guard);
    }
  }
  return nullptr;
}

void Dispatcher::spin() {
  const Instant start = Clock::now();
  for (Instant poll = start + kPoll; poll < start + kSpin; poll += kPoll) {
    std::this_thread::yield();  // the submitter may be waiting for this very core
    while (Clock::now() < poll) cpu_relax();
    if (any_open_.load(relaxed)) return;
  }
}

// Enters and returns as a searching worker, with the lock.
void Dispatcher::sleep(Seat& seat, Guard& guard) {
  const auto needs_watching = [](const Queue& queue) {
    return !queue.pacer.wide() && queue.joined > 0;
  };
  const bool watch = !watcher_ && std::ranges::any_of(queues_, needs_watching);
  if (watch) watcher_ = &seat;
  const uint64_t beats[] = {queues_[0].beats.load(relaxed), queues_[1].beats.load(relaxed)};
  --searching_;
  sleepers_.push_back(&seat);
  guard.unlock();
  const auto woken = [&] { return seat.woken.exchange(false); };
  const bool summoned = seat.signal.wait(watch ? kStall : kLongSleep, woken);
  guard.lock();
  if (summoned) return;
  if (std::erase(sleepers_, &seat) == 0) {  // summoned as the time ran out: take that wake-up
    guard.unlock();
    while (!seat.signal.wait(kLongSleep, woken)) continue;
    return guard.lock();
  }
  ++searching_;
  if (!watch) return;
  watcher_ = nullptr;
  for (size_t lane = 0; lane < queues_.size(); ++lane) {
    Queue& queue = queues_[lane];
    const bool stuck = queue.running > 0 && queue.beats.load(relaxed) == beats[lane];
    if (stuck && queue.head) queue.pacer.stalled(Clock::now());
  }
}

void Dispatcher::start(Lane lane) {
  const Instant now = Clock::now();
  Queue& queue = of(lane);
  Guard guard(lock_);
  if (queue.running == 0) queue.pacer.resume(now);
  queue.running.store(queue.running + 1, relaxed);
  queue.beats.store(queue.beats.load(relaxed) + 1, relaxed);
}

void Dispatcher::count(Lane lane, uint32_t finished, Instant now, Duration cpu) {
  Guard guard(lock_);
  of(lane).pacer.count(finished, now, cpu);
  unlock_and_summon(guard);
}

Slot* Dispatcher::take(Lane lane) {
  Queue& queue = of(lane);
  Guard guard(lock_);
  if (!queue.head) return nullptr;
  Slot* slot = queue.pop();
  unlock_and_summon(guard);
  return slot;
}

void Dispatcher::leave(Lane lane, uint32_t finished) {
  const Instant now = Clock::now();
  Queue& queue = of(lane);
  Guard guard(lock_);
  queue.pacer.count(finished, now);
  queue.running.store(queue.running - 1, relaxed);
  queue.joined.store(queue.joined - 1, relaxed);
  const bool idle = lane == Lane::hosted && queue.joined == 0 && !queue.head;
  if (idle) update(hosted_busy_, false);
  guard.unlock();  // no summons: the caller searches next
  if (idle) hosted_idle_.notify();
}

bool Dispatcher::beat(Lane lane) {
  Queue& queue = of(lane);
  if (!queue.pacer.wide()) queue.beats.store(queue.beats.load(relaxed) + 1, relaxed);
  return !queue.crowded();
}

bool Dispatcher::should_give_way(Instant now) {
  const Queue& queue = of(Lane::hosted);
  if (!hosted_busy_.load(relaxed)) {
    turn_start_.store(now, relaxed);
    return false;
  }
  const Duration held = now - turn_start_.load(relaxed);
  if (queue.pacer.wide()) return held > kShortTurn;
  return held > kLongTurn || queue.running.load(relaxed) > 0;  // it came in when a task let go
}

void Dispatcher::give_way() {
  Queue& queue = of(Lane::hosted);
  const Instant deadline = Clock::now() + kLongestPause;
  const auto idle = [&] { return !hosted_busy_.load(relaxed); };
  for (;;) {
    const uint64_t beats = queue.beats.load(relaxed);
    const bool was_wide = queue.pacer.wide();
    if (hosted_idle_.wait(was_wide ? kShortTurn : kStall, idle) || was_wide) break;
    if (queue.beats.load(relaxed) == beats) {
      Guard guard(lock_);
      if (queue.running > 0) queue.pacer.stalled(Clock::now());
      unlock_and_summon(guard);
      break;
    }
    if (Clock::now() > deadline) break;
  }
  turn_start_.store(Clock::now(), relaxed);
}

void Dispatcher::stop() {
  Guard guard(lock_);
  stopping_ = true;
  const std::vector<Seat*> sleepers = std::move(sleepers_);
  guard.unlock();
  for (Seat* seat : sleepers) wake(*seat);
}

}  // namespace tensormap
