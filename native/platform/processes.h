// Copies of this process that run side by side, and memory that they share. Only Linux has them:
// elsewhere everything here throws std::logic_error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace tensormap::platform {

// These two keep their memory until the process ends, and throw std::system_error.
void* map_shared(size_t bytes);
// At that address, if nothing is there. Unless it is `shared`, each child gets its own copy.
void* map_at(uintptr_t address, size_t bytes, bool shared);

// A mutex with a condition variable, for processes. Make it before the children.
class SharedMonitor {
 public:
  SharedMonitor();
  void lock();
  void unlock();
  void wait();
  void notify_all();

 private:
  struct State;
  State* state_;
};

struct ChildEnd {
  int index;
  int status;          // if it exited
  const char* signal;  // the name of the one that killed it, or null
};

// Runs `exit(body(i))` in `count` children, and calls `ended` for each as it ends. If one is
// killed, so are the rest, and they all are if this process is. Throws std::system_error.
void run_in_children(int count, const std::function<int(int)>& body,
                     const std::function<void(const ChildEnd&)>& ended);

}  // namespace tensormap::platform
