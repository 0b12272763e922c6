#include "bindings/runtime/deferred_release.h"

#include <thread>

#include "bindings/runtime/host.h"

namespace tensormap::bindings {
namespace {

constexpr Duration kGrace = std::chrono::milliseconds(1);  // for someone else to sweep first

// A sweep runs finalizers, which may block or wait in their turn, so the wait for one has an end.
constexpr Duration kLongestWaitForSweep = std::chrono::milliseconds(200);

}  // namespace

void DeferredRelease::start() {
  std::call_once(started_, [&] { thread_ = Thread([this] { work(); }); });
}

void DeferredRelease::hand_over(Task& task) {
  std::unique_lock guard(lock_);
  tasks_.push_back(&task);
  const bool first = !waiting_.exchange(true);
  guard.unlock();
  if (first) changed_.notify();
}

void DeferredRelease::sweep_now() {
  std::vector<Task*> tasks;
  ++sweeps_;
  lock_.lock();
  tasks.swap(tasks_);
  waiting_ = false;
  lock_.unlock();
  for (Task* task : tasks) release_(*task);
  --sweeps_;
}

void DeferredRelease::sweep_all() {
  if (waiting_) sweep_now();
  if (sweeps_ == 0) return;
  without_gil([&] {
    const Instant deadline = Clock::now() + kLongestWaitForSweep;
    while (sweeps_ > 0 && Clock::now() < deadline) std::this_thread::yield();
  });
}

void DeferredRelease::work() {
  NestingGuard::begin_task();
  while (!stopping_) {
    changed_.wait(kLongSleep, [&] { return waiting_ || stopping_; });
    sleep_for(kGrace);
    if (!waiting_) continue;
    const PyGILState_STATE state = park_at_exit(PyGILState_Ensure);
    sweep();
    PyGILState_Release(state);
  }
}

void DeferredRelease::stop() {
  if (stopping_.exchange(true) || !thread_.joinable()) return;
  changed_.notify();
  thread_.join();
}

}  // namespace tensormap::bindings
