// The platform layer, on whatever system this is.
#include <algorithm>
#include <thread>
#include <vector>

#include "check.h"
#include "platform/clock.h"
#include "platform/condition.h"
#include "platform/cpus.h"
#include "platform/threads.h"

using namespace tensormap;
using namespace std::chrono_literals;

namespace {

void no_notification_is_lost() {
  constexpr int kThreads = 3, kTurns = 3000;
  std::mutex mutex;
  ConditionVariable changed;
  int turn = 0;
  std::vector<Thread> threads;
  for (int first = 0; first < kThreads; ++first) {
    threads.emplace_back([&, first] {
      for (int mine = first; mine < kTurns; mine += kThreads) {
        std::unique_lock lock(mutex);
        const Instant start = Clock::now();
        const auto ready = [&] { return turn == mine; };
        // Short timeouts race with the notifications.
        CHECK(changed.wait_for(lock, mine % 7 * 10us, ready) ||
              changed.wait_for(lock, 1min, ready));
        CHECK(Clock::now() - start < 1min);
        ++turn;
        lock.unlock();
        changed.notify_all();
      }
    });
  }
  for (Thread& thread : threads) thread.join();
  CHECK(turn == kTurns);
}

// Times are what a clock returns, so its test has to look at them. A busy machine cannot fail it:
// waiting for a CPU adds no CPU time, and only lengthens a sleep.
void sleep_takes_time_but_no_cpu_time() {
  const Duration before = thread_cpu_time();
  const Instant start = Clock::now();
  sleep_for(200ms);
  CHECK(Clock::now() - start >= 200ms);
  CHECK(thread_cpu_time() - before < 100ms);
  while (thread_cpu_time() - before < 150ms) CHECK(Clock::now() - start < 1min);
}

void a_pinned_thread_stays_on_its_cpu() {
  CHECK(usable_cpus() >= 1);
  Thread([] {
    CHECK(!pin_to_cpu(kMostCpus));
    const int cpu = current_cpu();
    CHECK(pin_to_cpu(std::max(cpu, 0)) == (cpu >= 0));
    for (int i = 0; i < 100; ++i, std::this_thread::yield()) CHECK(current_cpu() == cpu);
  }).join();
}

#ifndef _WIN32  // where the program's file decides
void a_thread_has_a_large_stack() {
#ifdef __GLIBC__
  pthread_attr_t as_on_macos;
  pthread_attr_init(&as_on_macos);
  pthread_attr_setstacksize(&as_on_macos, 512 << 10);
  CHECK(pthread_setattr_default_np(&as_on_macos) == 0);
#endif
  Thread([] {
    volatile char bytes[4 << 20];
    for (size_t i = sizeof bytes; i > 0; i -= 1024) bytes[i - 1] = 1;
    CHECK(bytes[1023] == 1);
  }).join();
}
#endif

}  // namespace

int main() {
  no_notification_is_lost();
  sleep_takes_time_but_no_cpu_time();
  a_pinned_thread_stays_on_its_cpu();
#ifndef _WIN32
  a_thread_has_a_large_stack();
#endif
}
