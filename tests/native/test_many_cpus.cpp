// Linux on a machine of 3,000 CPUs, whose system calls this program stands in for.
#include <sched.h>

#include <cerrno>
#include <cstring>
#include <set>

#include "check.h"
#include "platform/cpus.h"

namespace {

constexpr size_t kCpus = 3000;
const std::set<int> of_process{2999};
std::set<int> of_thread;

}  // namespace

int sched_getaffinity(pid_t who, size_t bytes, cpu_set_t* set) noexcept {
  if (8 * bytes < kCpus) return errno = EINVAL, -1;
  std::memset(set, 0, bytes);
  for (const int cpu : who ? of_process : of_thread) CPU_SET_S(cpu, bytes, set);
  return 0;
}

int sched_setaffinity(pid_t, size_t bytes, const cpu_set_t* set) noexcept {
  of_thread.clear();
  for (size_t cpu = 0; cpu < kCpus; ++cpu) {
    if (CPU_ISSET_S(cpu, bytes, set)) of_thread.insert(cpu);
  }
  return 0;
}

int main() {
  using namespace tensormap;
  of_thread = {5, 1500, 2999};
  CHECK(!pin_to_cpu(1501));
  CHECK(pin_to_cpu(1500) && of_thread == std::set{1500});
  CHECK(usable_cpus() == 1);
  move_to_cpu(-1);
  CHECK(of_thread == of_process);
}
