#include "platform/clock.h"

#include <time.h>

#include <thread>

namespace tensormap {

Duration thread_cpu_time() {
  timespec time;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

void sleep_for(Duration time) { std::this_thread::sleep_for(time); }

}  // namespace tensormap
