// Monotonic time, a thread's CPU time, and sleep.
#pragma once

#include <chrono>

namespace tensormap {

using Clock = std::chrono::steady_clock;
using Duration = Clock::duration;
using Instant = Clock::time_point;

inline Duration duration_of(double seconds) {
  return std::chrono::duration_cast<Duration>(std::chrono::duration<double>(seconds));
}

// A system call: too dear for each short task.
Duration thread_cpu_time();

// Unlike the standard library's, this is not rounded up to the 15.6 ms tick of Windows.
void sleep_for(Duration time);

}  // namespace tensormap
