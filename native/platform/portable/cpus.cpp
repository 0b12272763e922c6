// For a system that does not let a thread choose its CPU, as macOS does not.
#include "platform/cpus.h"

#include <algorithm>
#include <thread>

namespace tensormap {

int usable_cpus() { return std::clamp<int>(std::thread::hardware_concurrency(), 1, kMostCpus); }
bool pin_to_cpu(int) { return false; }
void move_to_cpu(int) {}
int current_cpu() { return -1; }

}  // namespace tensormap
