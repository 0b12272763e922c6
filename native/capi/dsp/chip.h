// A DSP for a program built with --dsp. Each core is a process, since each has private memory at
// the same address. The chip itself lies in memory that they share.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/barriers.h"
#include "platform/processes.h"

namespace tensormap::capi {

struct AddressRange {
  bool holds(const void* pointer) const {
    return reinterpret_cast<uintptr_t>(pointer) - begin < size;
  }

  const char* name;
  uintptr_t begin;
  size_t size;
};
inline constexpr AddressRange kPrivateMemory{"private memory", 0x10000000, size_t{1} << 20};
inline constexpr AddressRange kSharedMemory{"shared memory", 0x80000000, size_t{256} << 20};

// What memory holds before it is written, and scratch after a call: NaN, or -1.
inline constexpr unsigned char kGarbage = 0xff;

class Chip {
 public:
  using Barrier = kernels::Barriers::Barrier;
  // Where a core leaves something for others to read after their next barrier.
  using Mailbox = std::array<std::byte, 64 << 10>;

  // Runs `body` on each core of the mask, and gives the program's exit status.
  static int run(uint32_t mask, const std::function<int()>& body);

  // Null and 0 in any other program.
  static Chip* current();
  static int current_core();

  uint32_t mask() const { return mask_; }
  Mailbox& mailbox(int core) { return mailboxes_[core]; }

  // Waits for the barrier's other cores. False if they can never come.
  bool meet(Barrier barrier);
  // Prints the error, unless another core has just done so, and makes the exit status 1.
  void report(const char* error);

 private:
  explicit Chip(uint32_t mask) : mask_(mask), barriers_(mask) {}
  void finish(int core);

  const uint32_t mask_;
  platform::SharedMonitor monitor_;
  kernels::Barriers barriers_;
  char last_error_[512] = "";
  Mailbox mailboxes_[kernels::Barriers::kCores];
};

}  // namespace tensormap::capi
