// Which CPUs this process may use, and how to stay on one.
#pragma once

namespace tensormap {

inline constexpr int kMostCpus = 8192;  // as many as Linux can be built for

// The CPUs in the affinity mask, capped by a container's quota. From 1 to kMostCpus. It reads
// files: cache it.
int usable_cpus();

// Keeps the calling thread on `cpu`. False, with no change, if the thread may not use that CPU, or
// the system pins no threads.
bool pin_to_cpu(int cpu);

// Lets the calling thread use every CPU that the process may use, then pins it to `cpu` if that is
// one of them. -1 pins nothing. A new thread needs this, because it inherits its creator's pin.
void move_to_cpu(int cpu);

// The CPU that the calling thread is on, or -1 where that cannot be known.
int current_cpu();

// Tells the CPU that this is a spin loop.
inline void cpu_relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Starts to fetch a cache line, and to take it from the other cores.
inline void prefetch_for_write(const void* address) {
#if defined(__x86_64__)
  asm volatile("prefetchw (%0)" : : "r"(address));  // the builtin needs a flag to choose this
#else
  __builtin_prefetch(address, 1);
#endif
}

}  // namespace tensormap
