// Which CPUs this process may use, and how to stay on one.
#pragma once

namespace tensormap {

// The CPUs in the affinity mask, capped by the cgroup quota. At least 1. It reads files: cache it.
int usable_cpus();

// Keeps the calling thread on `cpu`. False, with no change, if the thread may not use that CPU.
bool pin_to_cpu(int cpu);

// Tells the CPU that this is a spin loop.
inline void cpu_relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace tensormap
