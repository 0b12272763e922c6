// A DSP's cores as threads: one body on every core of a mask, with barriers between them.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <vector>

#include "kernels/barriers.h"

namespace tensormap::kernels {

// The set bits, ascending.
std::vector<int> cores_in(uint32_t mask);
// The place of `core` among them, or -1.
int rank_in(uint32_t mask, int core);

// There are at most 32 cores, often more than there are CPUs, and they meet a few times for each
// kernel. So one mutex guards everything and a waiting core sleeps.
class Launch {
 public:
  static constexpr int kCores = Barriers::kCores;
  using Barrier = Barriers::Barrier;

  explicit Launch(uint32_t mask) : mask_(mask), barriers_(mask) {}

  // Runs `body` on every core and waits. If a thread cannot be started it throws, and none has run.
  void run(const std::function<void()>& body);

  // The launch and the core that the calling thread belongs to; null and 0 on any other thread.
  static Launch* current();
  static int current_core();

  uint32_t mask() const { return mask_; }

  // Waits for the barrier's other cores. False if they can never come.
  bool meet(Barrier barrier);

  // A pointer that a core leaves for the others to read after their next barrier.
  void*& mailbox(int core) { return mailboxes_[core]; }

  // Keeps the first error. The two accessors are for when run() has returned.
  void report(const char* error);
  const char* first_error() const { return first_error_; }
  bool deadlocked() const { return barriers_.deadlocked(); }

 private:
  void serve(int core, const std::function<void()>& body);

  const uint32_t mask_;
  std::mutex mutex_;
  std::condition_variable released_;
  Barriers barriers_;
  bool all_started_ = false;
  void* mailboxes_[kCores] = {};
  char first_error_[512] = "";
};

}  // namespace tensormap::kernels
