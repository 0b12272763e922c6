// A team on the threads of an OpenMP runtime that the program already has.
//
// After each parallel region those threads spin for milliseconds. A kernel that runs between two of
// a library's regions would have to compete with them for the CPUs, so it borrows them instead.
#pragma once

#include <algorithm>
#include <atomic>

#include "kernels/team.h"

namespace tensormap::kernels {

class OpenMpTeam final : public Team {
 public:
  // GOMP_parallel, which the runtimes of GCC, LLVM and Intel all export.
  using Parallel = void (*)(void (*body)(void*), void* context, unsigned threads, unsigned flags);

  OpenMpTeam(Parallel parallel, int most_threads)
      : parallel_(parallel), most_threads_(most_threads) {}

  // All or one: GCC's runtime ends the threads that a region leaves out, and starts them again.
  int threads_for(long long elements) override {
    return elements < kLeastElements ? 1 : std::max(most_threads_, 1);
  }

  void run(int threads, Work work) override {
    struct Region {
      Work work;
      int ranks;
      std::atomic<int> next_rank{0};
    } region{work, threads};
    const auto body = [](void* context) {
      Region& shared = *static_cast<Region*>(context);
      const int rank = shared.next_rank++;
      if (rank < shared.ranks) shared.work.run(shared.work.context, rank);
    };
    parallel_(body, &region, most_threads_, 0);
  }

 private:
  static constexpr long long kLeastElements = 32768;  // as torch's own operators

  Parallel parallel_;
  int most_threads_;
};

}  // namespace tensormap::kernels
