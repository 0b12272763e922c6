// Windows divides a machine's CPUs into groups of up to 64, and a mask speaks of one group. Since
// Windows 11 a process spans them all, unless it is confined. CPUs are numbered within the
// thread's own group here.
#include "platform/cpus.h"

#include <windows.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <iterator>

namespace tensormap {
namespace {

// 0 if the process's threads were put in several groups.
DWORD_PTR process_mask() {
  DWORD_PTR process = 0, system = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &process, &system);
  return process;
}

int allowed_cpus() {
  USHORT groups[kMostCpus / 64], count = std::size(groups);
  if (!GetProcessGroupAffinity(GetCurrentProcess(), &count, groups) || count < 2) {
    return std::popcount(process_mask());
  }
  int cpus = 0;
  for (int i = 0; i < count; ++i) cpus += GetActiveProcessorCount(groups[i]);
  return cpus;
}

// The CPUs that the process's job grants, rounded up, as under `docker run --cpus`.
int job_quota() {
  JOBOBJECT_CPU_RATE_CONTROL_INFORMATION limit{};
  constexpr DWORD kCapped =
      JOB_OBJECT_CPU_RATE_CONTROL_ENABLE | JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP;
  QueryInformationJobObject(nullptr, JobObjectCpuRateControlInformation, &limit, sizeof limit,
                            nullptr);
  if ((limit.ControlFlags & kCapped) != kCapped) return kMostCpus;
  constexpr uint64_t kWholeMachine = 10'000;
  const uint64_t share = uint64_t{limit.CpuRate} * GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
  return static_cast<int>((share + kWholeMachine - 1) / kWholeMachine);
}

// Setting any mask ties a thread to one group, so a thread that was never pinned is left alone.
thread_local bool pinned = false;

}  // namespace

int usable_cpus() { return std::max(1, std::min(allowed_cpus(), job_quota())); }

bool pin_to_cpu(int cpu) {
  if (cpu >= 64 || !SetThreadAffinityMask(GetCurrentThread(), DWORD_PTR{1} << cpu)) return false;
  return pinned = true;
}

void move_to_cpu(int cpu) {
  if (cpu >= 0 && pin_to_cpu(cpu)) return;
  if (pinned) pinned = !SetThreadAffinityMask(GetCurrentThread(), process_mask());
}

int current_cpu() { return static_cast<int>(GetCurrentProcessorNumber()); }

}  // namespace tensormap
