// Replays: the reservation, giving up, and tiny jobs in a row.
#include <numeric>

#include "scheduler/replay.h"
#include "scheduler_jobs.h"

using namespace tensormap;
using namespace std::chrono_literals;

namespace {

// Jobs that each follow the one before, and write the same byte.
std::shared_ptr<JobGraph> chain(Bench& bench, uint32_t length, const Body& body, bool in_a_row) {
  const auto graph = std::make_shared<JobGraph>();
  for (uint32_t i = 0; i < length; ++i) {
    graph->add(bench.job(body), {{writes(0)}}, std::vector<uint32_t>(i > 0, i - 1));
  }
  if (in_a_row) graph->note_scheduled_run(100ns * length);
  CHECK(graph->row_budget().has_value() == in_a_row);
  return graph;
}

void jobs_run_in_order_with_their_own_ids_through_any_window() {
  for (const size_t window : {1, 7, 16384}) {
    Bench bench({.workers = 3, .window = window});
    std::vector<TaskId> order, expected(1000);
    const auto note = [&](const Turn& turn) { return order.push_back(turn.id), Outcome::done; };
    for (const bool in_a_row : {false, true}) {
      const TaskId earlier = bench.pending();
      Replay replay(bench.scheduler, chain(bench, 1000, note, in_a_row));
      CHECK(!replay.reserve(1ms) && bench.offer({}) == Submitted::full);
      CHECK(!Replay(bench.scheduler, std::make_shared<JobGraph>()).reserve(1ms));
      bench.complete(earlier);
      CHECK(replay.reserve(kPatience) && replay.first_id() == earlier + 1);
      CHECK(replay.advance(kPatience) && bench.scheduler.next_id() == earlier + 1001);
      std::iota(expected.begin(), expected.end(), earlier + 1);
      CHECK(std::exchange(order, {}) == expected);
    }
  }
}

void giving_up_leaves_the_scheduler_usable() {
  for (const bool in_a_row : {false, true}) {
    Counter arrived, go;
    size_t calls = 0;
    Bench bench({.workers = 2, .window = 8});
    const auto body = does([&] {
      if (++calls == 5) arrived.add(), go.wait();
    });
    const auto graph = chain(bench, 100, body, in_a_row);
    CHECK(Replay(bench.scheduler, graph).reserve(kPatience));  // and gives up before any job
    Replay replay(bench.scheduler, graph);
    while (arrived.count() == 0) CHECK(!replay.advance(1ms));
    const size_t submitted = replay.give_up();
    CHECK(in_a_row ? submitted == 5 : submitted >= 5 && submitted <= 12);
    CHECK(bench.scheduler.next_id() == submitted && bench.offer({}) == Submitted::full);
    CHECK(bench.scheduler.finished(3) && !bench.scheduler.finished(4));
    CHECK(bench.scheduler.conflicts({{reads(0)}}, submitted).tasks ==
          std::vector<TaskId>{submitted - 1});
    go.add();
    bench.wait(bench.submit(does([&] { CHECK(calls == submitted); })));
  }
}

void a_job_in_a_row_can_fail_or_stay_pending() {
  for (const int ending : {0, 1, 2}) {
    Counter arrived;
    std::vector<std::optional<TaskId>> causes;
    Bench bench({.workers = 2});
    const auto body = [&](const Turn& turn) {
      causes.push_back(turn.cause);
      if (turn.id != 7) return Outcome::done;
      if (ending == 0) bench.scheduler.fail(7, 7);
      arrived.add();
      return static_cast<Outcome>(ending);
    };
    Replay replay(bench.scheduler, chain(bench, 10, body, true));
    if (static_cast<Outcome>(ending) == Outcome::pending) {
      while (arrived.count() == 0) CHECK(!replay.advance(1ms));
      CHECK(bench.scheduler.complete(7, Outcome::failed));
    }
    CHECK(replay.advance(kPatience));
    CHECK(causes.size() == 10 && !causes[7] && causes[8] == 7 && causes[9] == 7);
  }
}

void bad_graphs_are_refused() {
  Bench bench({.workers = 1});
  const auto graph = std::make_shared<JobGraph>();
  CHECK(throws<std::invalid_argument>([&] { graph->add(bench.job(nothing), {}, {{0u}}); }));
  CHECK(Replay(bench.scheduler, graph).advance(kPatience));
  graph->add(bench.job(nothing, {.queue = 1}), {}, {});
  CHECK(throws<std::invalid_argument>([&] { Replay(bench.scheduler, graph); }));
  bench.scheduler.stop();
  CHECK(throws<std::logic_error>(
      [&] { Replay(bench.scheduler, std::make_shared<JobGraph>()).reserve(kPatience); }));
}

}  // namespace

int main() {
  jobs_run_in_order_with_their_own_ids_through_any_window();
  giving_up_leaves_the_scheduler_usable();
  a_job_in_a_row_can_fail_or_stay_pending();
  bad_graphs_are_refused();
}
