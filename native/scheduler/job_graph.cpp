#include "scheduler/job_graph.h"

#include <algorithm>
#include <stdexcept>
#include <string>

namespace tensormap {
namespace {

using namespace std::chrono_literals;

// To hand a job to another core costs more than this, and so does tracking its edges.
constexpr Duration kTinyJob = 250ns;
constexpr Duration kTinyWhenScheduled = 500ns;
constexpr int kMostDoublings = 6;

}  // namespace

void JobGraph::add(const Job& job, std::span<const Access> accesses,
                   std::span<const uint32_t> before) {
  for (const uint32_t position : before) {
    if (position < size()) continue;
    throw std::invalid_argument("job " + std::to_string(size()) + " cannot follow job " +
                                std::to_string(position) + ", which is not earlier");
  }
  const auto same_kind = [&](const Job& other) {
    return other.queue == job.queue && other.lane == job.lane && !other.priority == !job.priority;
  };
  if (std::ranges::none_of(kinds_, same_kind)) kinds_.push_back(job);
  fits_a_row_ &= job.lane == Lane::native && job.width <= 1 && job.priority == kinds_[0].priority &&
                 job.queue == kinds_[0].queue;

  // `jobs_` grows last, so the others may hold the remains of a call that ran out of memory.
  accesses_.resize(size());
  starts_.resize(size() + 1);
  before_.resize(starts_.back());
  accesses_.emplace_back().append(accesses);
  before_.insert(before_.end(), before.begin(), before.end());
  starts_.push_back(before_.size());
  jobs_.push_back(job);
}

std::optional<Duration> JobGraph::row_budget() const {
  const Duration cost = scheduled_cost_;
  if (!fits_a_row_ || cost >= kTinyWhenScheduled || runs_until_row_ > 0) return std::nullopt;
  return std::min(cost, kTinyJob);
}

void JobGraph::note_scheduled_run(Duration time) const {
  scheduled_cost_ = time / std::max<int64_t>(size(), 1);
  if (runs_until_row_ > 0) --runs_until_row_;
}

// Each row that breaks off doubles the runs until the next is tried.
void JobGraph::note_row(bool complete) const {
  broken_rows_ = complete ? 0 : std::min(broken_rows_ + 1, kMostDoublings);
  runs_until_row_ = (1 << broken_rows_) / 2;
}

}  // namespace tensormap
