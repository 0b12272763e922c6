// The scheduler knows what failed and skipped tasks used by its address. Freed memory comes back
// under new arrays, which the failure must not touch. So this tells the scheduler when such memory
// is freed, and where it cannot learn of that, it keeps the memory until the failure is reported.
#pragma once

#include <unordered_map>
#include <vector>

#include "bindings/calls/call.h"
#include "bindings/calls/objects.h"
#include "scheduler/scheduler.h"

namespace tensormap::bindings {

class SpoiledMemory {
 public:
  void follow(const Reach& reach, Scheduler& scheduler);

  // Lets go of what was added lately, if nobody else holds it: a list made for one call, say.
  void drop_unused(Scheduler& scheduler);

  // Unless something is spoiled.
  void clear(Scheduler& scheduler);

 private:
  struct Entry {
    nb::object held;  // the object, or a weak reference to it
    Footprint bytes;  // empty if they are never to be forgotten
  };
  using Table = std::unordered_map<const void*, Entry>;

  void forget(const void* key, Scheduler& scheduler);

  TableLock lock_;
  Table entries_;
  std::vector<const void*> held_lately_;
};

}  // namespace tensormap::bindings
