#include "kernels/launch.h"

#include <bit>
#include <cstdio>

#include "kernels/thread_pool.h"
#include "platform/cpus.h"
#include "platform/threads.h"

namespace tensormap::kernels {
namespace {

thread_local Launch* this_launch = nullptr;
thread_local int this_core = 0;

}  // namespace

std::vector<int> cores_in(uint32_t mask) {
  std::vector<int> cores;
  for (; mask; mask &= mask - 1) cores.push_back(std::countr_zero(mask));
  return cores;
}

int rank_in(uint32_t mask, int core) {
  if (core < 0 || core >= Launch::kCores || !(mask >> core & 1)) return -1;
  return std::popcount(mask & ((1u << core) - 1));
}

Launch* Launch::current() { return this_launch; }
int Launch::current_core() { return this_core; }

void Launch::run(const std::function<void()>& body) {
  std::vector<Thread> threads;
  std::exception_ptr failure;
  try {
    const std::lock_guard gate(mutex_);
    for (int core : cores_in(mask_)) threads.emplace_back([&, core] { serve(core, body); });
    all_started_ = true;
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  for (Thread& thread : threads) thread.join();
  if (failure) std::rethrow_exception(failure);
}

void Launch::serve(int core, const std::function<void()>& body) {
  if (const std::lock_guard gate(mutex_); !all_started_) return;
  this_launch = this;
  this_core = core;
  move_to_cpu(core);
  body();
  this_launch = nullptr;
  const std::lock_guard lock(mutex_);
  barriers_.finish(core);
  released_.notify_all();
}

bool Launch::meet(Barrier barrier) {
  std::unique_lock lock(mutex_);
  barriers_.arrive(this_core, barrier);
  if (!barriers_.waiting(this_core)) released_.notify_all();
  released_.wait(lock, [&] { return !barriers_.waiting(this_core); });
  return !barriers_.stranded(this_core);
}

void Launch::report(const char* error) {
  const std::lock_guard lock(mutex_);
  if (!*first_error_) std::snprintf(first_error_, sizeof first_error_, "%s", error);
}

}  // namespace tensormap::kernels
