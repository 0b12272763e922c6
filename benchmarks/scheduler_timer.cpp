// The scheduler's own time for each task, with late accesses and with failures, for
// bench_scheduling.py.
//
// One thread submits all the tasks and then runs them, so the time has no waiting in it. It prints
// a line for each shape: its name, and the seconds for each item at a tenth of the size and at all
// of it.
#include <cstdio>

#include "scheduler/scheduler.h"

using namespace tensormap;

namespace {

using Accesses = std::vector<Access>;

Access cell(int64_t index, bool write, int64_t count = 1) {
  return {Footprint({}, 8 * index, 8 * count), write};
}

class Program {
 public:
  // Its consumers gain `result`, which must outlive the run.
  TaskId submit(const Accesses& accesses, std::span<const Source> sources = {},
                std::span<const Access> result = {}) {
    results_.push_back(result);
    return add({produce, this}, accesses, sources);
  }
  void submit_failing(const Accesses& accesses) {
    add({[](void*, const Turn&) { return Outcome::failed; }, nullptr}, accesses, {});
  }
  void run() { scheduler_.stop(); }

 private:
  TaskId add(const Job& job, const Accesses& accesses, std::span<const Source> sources) {
    TaskId id = 0;
    scheduler_.try_submit(job, accesses, {}, sources, [&](TaskId given) { id = given; });
    return id;
  }

  static Outcome produce(void* argument, const Turn& turn) {
    Program& self = *static_cast<Program*>(argument);
    const auto result = self.results_[turn.id];
    self.gains_.clear();
    for (const Consumer& consumer : self.scheduler_.consumers(turn.id)) {
      self.gains_.push_back({consumer.id, {result.begin(), result.end()}});
    }
    self.scheduler_.resolve(turn.id, self.gains_);
    return Outcome::done;
  }

  std::vector<std::span<const Access>> results_;
  std::vector<Gain> gains_;
  Scheduler scheduler_{{.workers = 1, .window = 1 << 20, .caller_helps = true}};
};

Accesses arrays;  // distinct cells, written

std::span<const Access> array(int index) { return {&arrays[index], 1}; }

void chain(Program& program, int size) {
  Source last{program.submit({}, {}, array(0)), true};
  for (int i = 1; i < size; ++i) last.producer = program.submit({}, {&last, 1}, array(i));
}

void methods(Program& program, int size) {
  const Accesses state(&arrays[0], &arrays[3]);
  Source last{program.submit(state), true};
  for (int i = 1; i < size; ++i) last.producer = program.submit(state, {&last, 1});
}

void consumers(Program& program, int size) {
  const Source producer{program.submit({}, {}, array(0)), true};
  for (int i = 0; i < size; ++i) program.submit({}, {&producer, 1});
}

void producers(Program& program, int size) {
  std::vector<Source> sources;
  for (int i = 0; i < size; ++i) sources.push_back({program.submit({}, {}, array(i)), true});
  program.submit({}, sources);
}

void large_result(Program& program, int size) {
  const Source producer{program.submit({}, {}, std::span(arrays).first(size)), true};
  program.submit({}, {&producer, 1});
}

void failing_tiles(Program& program, int size) {
  for (int i = 0; i < size / 2; ++i) {
    program.submit_failing({cell(i, true)});
    program.submit_failing({cell(i, false), cell(size, true)});
  }
}

void skipped(Program& program, int size) {
  const Accesses state(&arrays[0], &arrays[3]);
  for (int i = 0; i < size; ++i) program.submit_failing(state);
}

// The best of several runs, for each of `size` items.
double seconds(void (*shape)(Program&, int), int size) {
  Duration best = Duration::max();
  for (int round = 0; round < 5; ++round) {
    Program program;
    const Instant start = Clock::now();
    shape(program, size);
    program.run();
    best = std::min(best, Clock::now() - start);
  }
  return std::chrono::duration<double>(best).count() / size;
}

}  // namespace

int main() {
  constexpr int kSize = 100'000;
  for (int i = 0; i < kSize; ++i) arrays.push_back(cell(i, true));
  const std::pair<const char*, void (*)(Program&, int)> shapes[] = {
      {"a chain of consumers, each with a new array", chain},
      {"a chain of consumers that write the same three arrays", methods},
      {"consumers of one producer", consumers},
      {"producers for one consumer", producers},
      {"arrays in one result", large_result},
      {"failing tiles, and the tasks that add them up", failing_tiles},
      {"skipped tasks on the same three arrays", skipped},
  };
  for (const auto& [name, shape] : shapes) {
    std::printf("%s\t%g\t%g\n", name, seconds(shape, kSize / 10), seconds(shape, kSize));
  }
}
