#include "scheduler/replay.h"

#include <algorithm>
#include <stdexcept>

namespace tensormap {
namespace {

constexpr size_t kBatch = 256;  // jobs, for each hold of the submit lock

}  // namespace

Replay::Replay(Scheduler& scheduler, std::shared_ptr<const JobGraph> graph)
    : scheduler_(scheduler), graph_(std::move(graph)) {
  for (const Job& job : graph_->kinds()) scheduler_.check(job);
}

bool Replay::reserve(Duration timeout) {
  using State = Scheduler::State;
  const Instant deadline = Clock::now() + timeout;
  while (stage_ == Stage::unreserved) {
    auto guard = scheduler_.lock();
    if (scheduler_.state_ == State::stopped) throw std::logic_error("the runtime is closed");
    if (scheduler_.is_open()) {
      scheduler_.set_state(State::reserved);
      first_id_ = scheduler_.window_.next_id();
      stage_ = Stage::reserved;
      break;
    }
    guard.unlock();
    if (Clock::now() >= deadline) return false;
    scheduler_.wait_for_room(deadline - Clock::now());
  }
  if (stage_ == Stage::reserved) {
    if (!scheduler_.wait_for_all_before(first_id_, deadline - Clock::now())) return false;
    stage_ = Stage::alone;
  }
  return true;
}

bool Replay::advance(Duration timeout) {
  const Instant deadline = Clock::now() + timeout;
  const auto left = [&] { return deadline - Clock::now(); };
  if (!reserve(timeout)) return false;
  if (stage_ == Stage::alone) begin();
  if (stage_ == Stage::in_row) {
    if (!scheduler_.state_changed_.wait(left(), [&] { return !scheduler_.row_.running(); })) {
      return false;
    }
    end_row();
  }
  while (stage_ == Stage::scheduling && submitted_ < graph_->size()) {
    const bool full = !submit_some();
    if (submitted_ < graph_->size() && left() < Duration::zero()) return false;
    if (!full) continue;
    const uint64_t goal = (scheduler_.lock(), scheduler_.window_.finishes_for_room());
    scheduler_.window_.wait_for_finishes(goal, left());
  }
  if (!scheduler_.wait_for_all_before(first_id_ + submitted_, left())) return false;
  if (stage_ == Stage::scheduling && !had_row_) graph_->note_scheduled_run(Clock::now() - began_);
  give_up();
  return true;
}

size_t Replay::give_up() {
  using State = Scheduler::State;
  const Stage stage = std::exchange(stage_, Stage::over);
  if (stage == Stage::unreserved || stage == Stage::over) return submitted_;
  const auto guard = scheduler_.lock();
  if (stage == Stage::in_row) submitted_ = scheduler_.row_.cut();
  scheduler_.set_state(submitted_ > 0 ? State::draining : State::open);
  scheduler_.end_draining();
  return submitted_;
}

void Replay::begin() {
  const auto budget = scheduler_.has_failures() ? std::nullopt : graph_->row_budget();
  began_ = Clock::now();
  auto guard = scheduler_.lock();
  scheduler_.replayed_ = graph_;
  stage_ = Stage::scheduling;
  if (!budget || graph_->size() == 0) return;

  Job job = graph_->job(0);
  job.argument = &scheduler_;
  job.run = [](void* argument, const Turn& turn) {
    Scheduler& scheduler = *static_cast<Scheduler*>(argument);
    const Outcome outcome = scheduler.row_.run(turn.worker);
    (scheduler.lock(), scheduler.row_.end(scheduler.window_));
    scheduler.state_changed_.notify();
    return outcome;
  };
  TaskSlot* const task = &scheduler_.window_.spare();
  scheduler_.window_.open(job, graph_->accesses(0));
  scheduler_.row_.begin(*graph_, *task, *budget);
  stage_ = Stage::in_row;
  guard.unlock();
  scheduler_.dispatch({&task, 1});
}

void Replay::end_row() {
  submitted_ = scheduler_.row_.cut();
  graph_->note_row(submitted_ == graph_->size());
  had_row_ = true;
  stage_ = Stage::scheduling;
}

// False if the window is full.
bool Replay::submit_some() {
  Window& window = scheduler_.window_;
  const size_t end = std::min(graph_->size(), submitted_ + kBatch);
  auto guard = scheduler_.lock();
  const auto dispatch = [&] {
    guard.unlock();
    scheduler_.dispatch(ready_);
    ready_.clear();
  };
  try {
    ready_.reserve(kBatch);
    for (; submitted_ < end && !window.full(); ++submitted_) {
      TaskSlot& task = window.spare();
      window.open(graph_->job(submitted_), graph_->accesses(submitted_));
      for (const uint32_t before : graph_->before(submitted_)) {
        window.add_edge(window.find(first_id_ + before), task);
      }
      if (window.release(task)) ready_.push_back(&task);
    }
  } catch (const std::bad_alloc&) {
    dispatch();
    throw;
  }
  dispatch();
  return submitted_ == end;
}

}  // namespace tensormap
