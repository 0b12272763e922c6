#include "scheduler/row.h"

namespace tensormap {
namespace {

constexpr size_t kJobsPerLook = 32;  // at the clock
constexpr Duration kSlack = std::chrono::microseconds(200);

}  // namespace

void Row::begin(const JobGraph& graph, TaskSlot& task, Duration budget) {
  graph_ = &graph;
  task_ = &task;
  first_id_ = task.id;
  budget_ = budget;
  begun_ = 1;
  running_ = true;
}

void Row::catch_up(Window& window) { window.renumber_newest(first_id_ + (begun_ & ~kCut) - 1); }

size_t Row::cut() { return begun_.fetch_or(kCut) & ~kCut; }

void Row::end(Window& window) {
  catch_up(window);
  task_->set_job(graph_->job(cut() - 1));  // in case it is resumed
  running_ = false;
}

Outcome Row::run(int worker) {
  const Instant start = Clock::now();
  for (uint64_t begun = 1;; ++begun) {
    const Job& job = graph_->job(begun - 1);
    task_->accesses = &graph_->accesses(begun - 1);
    const Outcome outcome = job({first_id_ + begun - 1, worker, std::nullopt});
    const bool slow = begun % kJobsPerLook == 0 &&
                      Clock::now() - start > kSlack + budget_ * static_cast<int64_t>(begun);
    if (outcome != Outcome::done || task_->spoiled || slow || begun == graph_->size())
      return outcome;
    if (uint64_t uncut = begun; !begun_.compare_exchange_strong(uncut, begun + 1)) return outcome;
  }
}

}  // namespace tensormap
