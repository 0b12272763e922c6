#include "platform/clock.h"

#include <windows.h>

#include <cstdint>

#include "platform/condition.h"

namespace tensormap {
namespace {

using namespace std::chrono_literals;

#if defined(__x86_64__)
// Windows counts a thread's cycles with the time-stamp counter, but does not tell its rate.
double measure_nanoseconds_per_cycle() {
  struct Reading {
    uint64_t cycles;
    Instant time;
  };
  const auto read = [] {
    Reading best{};
    uint64_t least_delay = UINT64_MAX;
    for (int attempt = 0; attempt < 8; ++attempt) {  // the thread may lose its CPU in one
      const Reading reading{__builtin_ia32_rdtsc(), Clock::now()};
      const uint64_t delay = __builtin_ia32_rdtsc() - reading.cycles;
      if (delay < least_delay) best = reading, least_delay = delay;
    }
    return best;
  };
  const Reading first = read();
  while (Clock::now() - first.time < 200us) continue;
  const Reading last = read();
  return std::chrono::duration<double, std::nano>(last.time - first.time).count() /
         static_cast<double>(last.cycles - first.cycles);
}
#endif

Duration duration_of(FILETIME time) {
  return 100ns * (int64_t{time.dwHighDateTime} << 32 | time.dwLowDateTime);
}

}  // namespace

Duration thread_cpu_time() {
#if defined(__x86_64__)
  if (ULONG64 cycles; QueryThreadCycleTime(GetCurrentThread(), &cycles)) {
    static const double nanoseconds_per_cycle = measure_nanoseconds_per_cycle();
    return Duration(static_cast<int64_t>(static_cast<double>(cycles) * nanoseconds_per_cycle));
  }
#endif
  FILETIME created, ended, kernel{}, user{};  // these advance only with the system's tick
  GetThreadTimes(GetCurrentThread(), &created, &ended, &kernel, &user);
  return duration_of(kernel) + duration_of(user);
}

void sleep_for(Duration time) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  ConditionVariable().wait_for(lock, time, [] { return false; });
}

}  // namespace tensormap
