// A lock for sections of a few instructions, where a sleep would cost a hundred times the wait.
#pragma once

#include <atomic>
#include <thread>

#include "platform/cpus.h"

namespace tensormap {

class SpinLock {
 public:
  void lock() {
    while (held_.exchange(true, std::memory_order_acquire)) {
      // A long wait means that the holder lost its core, perhaps to this thread.
      for (int spins = 0; held_.load(std::memory_order_relaxed); ++spins) {
        spins < 64 ? cpu_relax() : std::this_thread::yield();
      }
    }
  }

  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> held_{false};
};

}  // namespace tensormap
