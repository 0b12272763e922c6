// Windows has no fork, and macOS keeps the lowest 4 GB of addresses from every program.
#include "platform/processes.h"

#include <stdexcept>

namespace tensormap::platform {
namespace {

[[noreturn]] void refuse() {
  throw std::logic_error(
      "a program built with --dsp runs only on Linux, since it needs fork and memory at the "
      "chip's addresses");
}

}  // namespace

void* map_shared(size_t) { refuse(); }
void* map_at(uintptr_t, size_t, bool) { refuse(); }

SharedMonitor::SharedMonitor() : state_(static_cast<State*>(map_shared(0))) {}
void SharedMonitor::lock() { refuse(); }
void SharedMonitor::unlock() { refuse(); }
void SharedMonitor::wait() { refuse(); }
void SharedMonitor::notify_all() { refuse(); }

void run_in_children(int, const std::function<int(int)>&,
                     const std::function<void(const ChildEnd&)>&) {
  refuse();
}

}  // namespace tensormap::platform
