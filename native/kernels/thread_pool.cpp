// Jobs last from ten microseconds to seconds, and often come in a loop. So a helper spins briefly
// before it sleeps, and a caller never waits for one to wake: it starts at once, and withdraws the
// offers that are still untaken when the work runs out. There is no lock that callers share.
#include "kernels/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

#include "platform/cpus.h"
#include "platform/fork.h"
#include "platform/threads.h"

namespace tensormap::kernels {
namespace {

constexpr long long kElementsPerThread = 16384;
constexpr std::chrono::microseconds kSpin{100};

// Lets one thread wait for a condition on atomics that another makes true. Those accesses and
// `sleeping_` are sequentially consistent, so one side always sees the other.
class Bell {
 public:
  template <class Ready>
  void wait(Ready ready) {
    const auto start = std::chrono::steady_clock::now();
    do {
      for (int i = 0; i < 64; ++i, cpu_relax()) {
        if (ready()) return;
      }
      std::this_thread::yield();  // the other thread may need this very CPU
    } while (std::chrono::steady_clock::now() - start < kSpin);
    std::unique_lock lock(mutex_);
    sleeping_ = true;
    rung_.wait(lock, ready);
    sleeping_ = false;
  }

  void ring() {
    if (!sleeping_) return;
    mutex_.lock();  // the sleeper is now inside its wait, or past it
    mutex_.unlock();
    rung_.notify_one();
  }

 private:
  std::atomic<bool> sleeping_{false};
  std::mutex mutex_;
  std::condition_variable rung_;
};

// idle -> reserved -> offered -> running -> done -> idle. The helper makes the steps to running and
// to done; the caller that reserved it makes the others, and may go from offered straight to idle.
class alignas(64) Helper {
 public:
  // Born reserved. Throws if no thread can be started.
  Helper() {
    start_background_thread([this] { serve(); });
  }

  bool reserve() { return state_ == idle && step(idle, reserved); }

  void offer(Work work, int rank, int cpu) {
    work_ = work;
    rank_ = rank;
    cpu_ = cpu;
    state_ = offered;
    for_helper_.ring();
  }

  void release() {
    if (step(offered, idle)) return;
    for_caller_.wait([this] { return state_ == done; });
    state_ = idle;
  }

  Helper* next_of_caller = nullptr;  // owned by the caller that reserved it

 private:
  enum State { idle, reserved, offered, running, done };

  bool step(State from, State to) { return state_.compare_exchange_strong(from, to); }

  [[noreturn]] void serve() {
    int cpu = -1;
    move_to_cpu(cpu);
    while (true) {
      for_helper_.wait([this] { return state_ == offered; });
      if (!step(offered, running)) continue;
      if (cpu != cpu_) move_to_cpu(cpu = cpu_);
      work_.run(work_.context, rank_);
      state_ = done;
      for_caller_.ring();
    }
  }

  std::atomic<State> state_{reserved};
  Work work_{};
  int rank_ = 0, cpu_ = -1;
  Bell for_helper_, for_caller_;
};

class Pool {
 public:
  // Never destroyed, since its threads never end. A forked child has none of them, and starts anew.
  static Pool& get() {
    static constinit std::atomic<Pool*> current{nullptr};
    Pool* pool = current;
    if (pool && pool->generation_ == fork_generation()) return *pool;
    auto fresh = std::make_unique<Pool>(pool);
    return current.compare_exchange_strong(pool, fresh.get()) ? *fresh.release() : *pool;
  }

  explicit Pool(Pool* parents) : parents_(parents) {
    try {
      // Asked from a new thread, because the caller may be pinned.
      std::thread([this] {
        move_to_cpu(-1);
        cpus_ = usable_cpus();
      }).join();
    } catch (const std::system_error&) {  // no threads to be had: work alone
    }
  }

  int cpus() const { return cpus_; }

  // An idle helper from `index` on, or a new one while there are fewer than `limit`, or null.
  Helper* reserve(int& index, int limit) noexcept {
    for (; index < count_; ++index) {
      Helper* const helper = helpers_[index];
      if (helper && helper->reserve()) return helper;
    }
    for (int count = count_; count < limit;) {
      if (!count_.compare_exchange_weak(count, count + 1)) continue;
      try {
        return helpers_[count] = new Helper;
      } catch (const std::exception&) {
        break;
      }
    }
    return nullptr;
  }

 private:
  const unsigned generation_ = fork_generation();
  [[maybe_unused]] const Pool* parents_;  // keeps the pool from before a fork reachable
  int cpus_ = 1;
  std::atomic<int> count_{0};
  std::atomic<Helper*> helpers_[kMostCpus] = {};
};

}  // namespace

int PoolTeam::threads_for(long long elements) {
  if (!cores_.empty()) return static_cast<int>(cores_.size());
  const long long worthwhile = elements / kElementsPerThread;
  return worthwhile < 2 ? 1 : std::min<long long>(worthwhile, Pool::get().cpus());
}

void PoolTeam::run(int threads, Work work) {
  Pool& pool = Pool::get();
  const auto here = std::ranges::find(cores_, current_cpu());
  const int callers = here == cores_.end() ? 0 : static_cast<int>(here - cores_.begin());
  // Callers that name no cores share the CPUs; one that names them gets them.
  const int limit = std::min(cores_.empty() ? pool.cpus() - 1 : kMostCpus, kMostCpus);
  Helper* mine = nullptr;
  for (int rank = 1, index = 0; rank < threads; ++rank) {
    Helper* const helper = pool.reserve(index, limit);
    if (!helper) break;
    helper->next_of_caller = std::exchange(mine, helper);
    helper->offer(work, rank, cores_.empty() ? -1 : cores_[rank - (rank <= callers)]);
  }
  work.run(work.context, 0);
  while (mine) std::exchange(mine, mine->next_of_caller)->release();
}

}  // namespace tensormap::kernels
