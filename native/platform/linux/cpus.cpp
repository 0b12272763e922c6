#include "platform/cpus.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <fstream>
#include <string>
#include <thread>

namespace tensormap {
namespace {

// The CPUs that one cgroup directory grants, rounded up. "max" (v2) and -1 (v1) mean no limit.
int quota_of(const std::string& directory) {
  long long quota = 0, period = 0;
  if (!(std::ifstream(directory + "/cpu.max") >> quota >> period)) {
    std::ifstream(directory + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(directory + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return INT_MAX;
  return static_cast<int>(std::min<long long>((quota + period - 1) / period, INT_MAX));
}

// The tightest quota on this process's cgroup or any above it.
int cgroup_quota() {
  int cpus = INT_MAX;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {  // id:controllers:path
    const size_t first = line.find(':'), second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    const bool unified = controllers.empty();
    if (!unified && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const std::string mount = unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu";
    for (std::string path = line.substr(second + 1);; path.erase(path.rfind('/'))) {
      cpus = std::min(cpus, quota_of(mount + path));
      if (path.find('/') == std::string::npos) break;
    }
  }
  return cpus;
}

// The system refuses a set that is too small for the machine, and a cpu_set_t holds 1,024 CPUs.
class CpuSet {
 public:
  bool read(pid_t thread) { return sched_getaffinity(thread, sizeof sets_, sets_) == 0; }
  bool apply() const { return sched_setaffinity(0, sizeof sets_, sets_) == 0; }

  int count() const { return CPU_COUNT_S(sizeof sets_, sets_); }
  bool has(int cpu) const { return CPU_ISSET_S(cpu, sizeof sets_, sets_); }
  void add(int cpu) { CPU_SET_S(cpu, sizeof sets_, sets_); }

 private:
  cpu_set_t sets_[kMostCpus / CPU_SETSIZE] = {};
};

}  // namespace

int usable_cpus() {
  CpuSet allowed;
  const int cpus = allowed.read(0) ? allowed.count() : std::thread::hardware_concurrency();
  return std::clamp(std::min(cpus, cgroup_quota()), 1, kMostCpus);
}

bool pin_to_cpu(int cpu) {
  CpuSet allowed, one;
  if (!allowed.read(0) || !allowed.has(cpu)) return false;
  one.add(cpu);
  return one.apply();
}

void move_to_cpu(int cpu) {
  if (CpuSet of_process; of_process.read(getpid())) of_process.apply();
  if (cpu >= 0) pin_to_cpu(cpu);
}

int current_cpu() { return sched_getcpu(); }

}  // namespace tensormap
