// The threads that kernels share, started on first use and kept until the process ends.
#pragma once

#include <utility>
#include <vector>

#include "kernels/team.h"
#include "platform/cpus.h"

namespace tensormap::kernels {

// The calling thread and helpers from the pool. Any number of threads may use teams at once, and so
// may a forked child.
class PoolTeam final : public Team {
 public:
  // As many threads as the job's size repays, on any CPUs.
  PoolTeam() = default;

  // A thread for each of `cores`, at most kMostCpus. The caller stands for the one that it is on,
  // or else the first, and is never moved. Helpers are pinned to the rest, where those exist.
  explicit PoolTeam(std::vector<int> cores) : cores_(std::move(cores)) {}

  int threads_for(long long elements) override;
  void run(int threads, Work work) override;

 private:
  std::vector<int> cores_;
};

}  // namespace tensormap::kernels
