// The threads that kernels share, started on first use and kept until the process ends.
#pragma once

#include <utility>
#include <vector>

#include "kernels/team.h"

namespace tensormap::kernels {

inline constexpr int kMaxCores = 1024;

// The calling thread and helpers from the pool. Any number of threads may use teams at once, and so
// may a forked child.
class PoolTeam final : public Team {
 public:
  // As many threads as the job's size repays, on any CPUs.
  PoolTeam() = default;

  // A thread for each of `cores`, at most kMaxCores. The caller stands for the one that it is on,
  // or else the first, and is never moved. Helpers are pinned to the rest, where those exist.
  explicit PoolTeam(std::vector<int> cores) : cores_(std::move(cores)) {}

  int threads_for(long long elements) override;
  void run(int threads, Work work) override;

 private:
  std::vector<int> cores_;
};

// Lets the calling thread use every CPU that the process may use, then pins it to `cpu` if that is
// one of them. -1 pins nothing. A new thread needs this, because it inherits its creator's pin.
void move_to_cpu(int cpu);

}  // namespace tensormap::kernels
