// Jobs whose edges are known beforehand, for a replay.
#pragma once

#include <atomic>
#include <optional>
#include <span>
#include <vector>

#include "platform/clock.h"
#include "scheduler/job.h"
#include "scheduler/packed_accesses.h"

namespace tensormap {

// The jobs are in an order that is valid. None may be added while a replay uses the graph.
class JobGraph {
 public:
  // The job follows the earlier jobs at the positions `before`. Its accesses only carry failures.
  // Throws std::invalid_argument for a position that is not earlier.
  void add(const Job& job, std::span<const Access> accesses, std::span<const uint32_t> before);

  size_t size() const { return jobs_.size(); }
  const Job& job(size_t position) const { return jobs_[position]; }
  const PackedAccesses& accesses(size_t position) const { return accesses_[position]; }
  std::span<const uint32_t> before(size_t position) const {
    return {before_.data() + starts_[position], before_.data() + starts_[position + 1]};
  }
  // One job for each queue, lane and use of priorities: all that a scheduler must check.
  std::span<const Job> kinds() const { return kinds_; }

  // What earlier runs have shown. Only speed depends on it.

  // If the next run should begin in a row (row.h), the time that a job may take there.
  std::optional<Duration> row_budget() const;
  void note_scheduled_run(Duration time) const;
  void note_row(bool complete) const;

 private:
  std::vector<Job> jobs_, kinds_;
  std::vector<PackedAccesses> accesses_;
  std::vector<size_t> starts_{0};
  std::vector<uint32_t> before_;
  bool fits_a_row_ = true;

  mutable std::atomic<Duration> scheduled_cost_{Duration::max()};  // of a job
  mutable std::atomic<int> broken_rows_{0}, runs_until_row_{0};
};

}  // namespace tensormap
