// No notification is lost:
//  1. A waiter joins the list while it holds the caller's lock, so before its condition can change.
//  2. A notifier takes it off the list and sets its event, which stays set until it is waited for.
//  3. A waiter that is off the list is touched by nobody. It may be left with its event set, and
//     its next wait then ends early, as any wait may.
#include "platform/condition.h"

#include <windows.h>

#include <algorithm>
#include <cstdint>
#include <utility>

namespace tensormap {

// Kept for reuse until the process ends, since making one takes two system calls.
struct ConditionVariable::Waiter {
  static Waiter* take() {
    const std::lock_guard guard(spare_mutex);
    return spare ? std::exchange(spare, spare->next) : new Waiter;
  }

  void give_back() {
    const std::lock_guard guard(spare_mutex);
    next = std::exchange(spare, this);
  }

  void wait(Duration timeout) const {
    using Tenths = std::chrono::duration<int64_t, std::ratio<1, 10'000'000>>;  // of a microsecond
    LARGE_INTEGER due;
    due.QuadPart = -std::chrono::ceil<Tenths>(timeout).count();  // negative: from now
    if (!event) {  // the process is out of handles, so poll
      Sleep(1);
    } else if (timer && SetWaitableTimer(timer, &due, 0, nullptr, nullptr, false)) {
      const HANDLE handles[] = {event, timer};
      WaitForMultipleObjects(2, handles, false, INFINITE);
    } else {  // before Windows 10 version 1803
      const int64_t milliseconds = std::chrono::ceil<std::chrono::milliseconds>(timeout).count();
      WaitForSingleObject(event, static_cast<DWORD>(std::min<int64_t>(milliseconds, INFINITE - 1)));
    }
  }

  static inline std::mutex spare_mutex;
  static inline Waiter* spare = nullptr;

  const HANDLE event = CreateEventW(nullptr, false, false, nullptr);
  const HANDLE timer = CreateWaitableTimerExW(
      nullptr, nullptr, CREATE_WAITABLE_TIMER_HIGH_RESOLUTION, TIMER_ALL_ACCESS);
  Waiter* next = nullptr;
};

void ConditionVariable::wait_once(std::unique_lock<std::mutex>& lock, Duration timeout) {
  Waiter* const waiter = Waiter::take();
  mutex_.lock();
  waiter->next = std::exchange(first_, waiter);
  mutex_.unlock();
  lock.unlock();

  waiter->wait(timeout);

  mutex_.lock();
  Waiter** link = &first_;
  while (*link && *link != waiter) link = &(*link)->next;
  if (*link) *link = waiter->next;
  mutex_.unlock();
  waiter->give_back();
  lock.lock();
}

void ConditionVariable::notify(bool all) {
  const std::lock_guard guard(mutex_);
  while (first_) {
    SetEvent(std::exchange(first_, first_->next)->event);
    if (!all) break;
  }
}

}  // namespace tensormap
