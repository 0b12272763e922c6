#include "platform/fork.h"

#include <pthread.h>

#include <atomic>

namespace tensormap {
namespace {

std::atomic<unsigned> forks{0};
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { ++forks; });

}  // namespace

unsigned fork_generation() { return forks.load(std::memory_order_relaxed); }

}  // namespace tensormap
