// Random programs with every feature of the scheduler, against the same tasks run in order.
#include <algorithm>
#include <map>
#include <random>

#include "scheduler/replay.h"
#include "scheduler_jobs.h"

using namespace tensormap;

namespace {

constexpr int64_t kShared = 40, kConstants = 4, kTasks = 120, kNewCells = 2;
using Memory = std::vector<uint64_t>;

struct View {
  int64_t first, count, step;
  bool write;

  bool constant() const { return first < kConstants; }
  bool conflicts(const View& other) const {
    for (int64_t i = 0; i < count * other.count; ++i) {
      if (first + i % count * step == other.first + i / count * other.step) {
        return write || other.write;
      }
    }
    return false;
  }
};
using Views = std::vector<View>;

std::vector<Access> accesses_of(const Views& views) {
  std::vector<Access> accesses;
  for (const View& view : views) {
    const int64_t stride = 8 * view.step;
    accesses.emplace_back(Strided{{}, 8 * view.first, 8, 1, &view.count, &stride}, view.write);
    accesses.back().constant = view.constant();
  }
  return accesses;
}

struct Result {
  Views views;
  std::optional<TaskId> future;  // whose result belongs to this one too
};

struct Step {
  Views views;
  std::vector<Source> sources;
  std::optional<TaskId> decoy;  // a source whose result it ignores, and which may be dropped
  std::vector<TaskId> after;
  std::optional<TaskId> forwards;
  bool fails, returns_inputs, returns_new, deferred, resumed;
  Job job;
};

void receive(Views& views, const Views& result, bool write) {
  for (View view : result) {
    view.write = write && !view.constant();
    views.push_back(view);
  }
}

// The order of `views` does not matter.
Result perform(TaskId id, const Step& step, const Views& views, Memory& memory) {
  uint64_t sum = id;
  for (const View& view : views) {
    for (int64_t i = 0; i < view.count; ++i)
      sum += Footprint::mix(memory[view.first + i * view.step]);
  }
  Result result{{}, step.forwards};
  std::map<int64_t, View> distinct;
  for (const View& view : views) {
    for (int64_t i = 0; view.write && i < view.count; ++i)
      memory[view.first + i * view.step] += sum;
    distinct.emplace(Footprint::mix((view.first * 64 + view.count) * 64 + view.step + id), view);
  }
  for (const auto& [key, view] : distinct) {
    if (step.returns_inputs && result.views.size() < 2) result.views.push_back(view);
  }
  if (step.returns_new) {
    result.views.push_back({kShared + kNewCells * static_cast<int64_t>(id), kNewCells, 1, true});
    memory[result.views.back().first] = sum;
  }
  return result;
}

Memory new_memory() {
  Memory memory(kShared + kNewCells * kTasks);
  for (size_t cell = 0; cell < memory.size(); ++cell) memory[cell] = cell + 1;
  return memory;
}

struct Oracle {
  std::optional<TaskId> cause_for(const Views& views) const {
    std::optional<TaskId> earliest;
    for (const auto& [cause, spoiled] : spoiled_views) {
      for (const View& view : views) {
        if (view.conflicts(spoiled)) earliest = std::min(earliest.value_or(cause), cause);
      }
    }
    return earliest;
  }

  void run(const Step& step) {
    const TaskId id = results.size();
    Views views = step.views;
    for (const Source& source : step.sources) {
      for (std::optional from = source.producer; from; from = results[*from].future) {
        receive(views, results[*from].views, source.writes);
      }
    }
    const auto cause = causes.emplace_back(cause_for(views));
    results.push_back(cause || step.fails ? Result{} : perform(id, step, views, memory));
    for (size_t i = 0; (cause || step.fails) && i < views.size(); ++i) {
      spoiled_views.emplace(cause.value_or(id), views[i]);
    }
  }

  Memory memory = new_memory();
  std::vector<Result> results;
  std::vector<std::optional<TaskId>> causes;
  std::multimap<TaskId, View> spoiled_views;  // by cause
};

// Does what a runtime with futures does. One mutex stands for the GIL.
class Program {
 public:
  explicit Program(unsigned seed)
      : random_(seed),
        failure_rate_(chance(2) ? 40 : 1 << 30),
        scheduler_({.workers = 1 + pick(4),
                    .window = size_t{1} << (chance(2) ? 10 : pick(4)),
                    .method = chance(4) ? Method::bbox : Method::exact,
                    .more_queues = {{.workers = 1 + pick(2)}}}) {}

  void submit_all() {
    for (TaskId id = 0; id < kTasks; ++id) {
      oracle_.run(tasks_[id].step = random_step(id, true));
      submit(id);
      if (chance(25)) look_at(random_view(false), id + 1);
      if (chance(20)) complete_deferred();
    }
    finish();
  }

  void replay_all() {
    const auto graph = std::make_shared<JobGraph>();
    TensorMap map(std::nullopt, Method::exact);
    std::vector<TaskId> before;
    for (TaskId id = 0; id < kTasks; ++id) {
      Task& task = tasks_[id];
      oracle_.run(task.step = random_step(id, false));
      const auto accesses = accesses_of(task.views = task.step.views);
      map.add_task(id, accesses, before);
      graph->add(task.step.job, accesses, std::vector<uint32_t>(before.begin(), before.end()));
    }
    graph->note_scheduled_run(std::chrono::nanoseconds(100 * kTasks));  // allows a row
    Replay replay(scheduler_, graph);
    wait([&](Duration slice) { return replay.advance(slice); });
    finish();
  }

 private:
  struct Task {
    Step step;
    Views views;
    std::multimap<TaskId, bool> open;  // its unresolved sources, and whether it writes
    std::optional<Result> result;
    std::optional<TaskId> cause;
    bool has_consumers = false, has_decoy = false;
    int turns = 0;
  };

  int pick(int count) { return static_cast<int>(random_() % count); }
  bool chance(int one_in) { return pick(one_in) == 0; }

  View random_view(bool write) {
    if (!write && chance(6)) return {pick(kConstants), 1, 1, false};
    const int64_t count = 1 + pick(3), step = 1 + pick(3);
    return {kConstants + pick(kShared - kConstants - (count - 1) * step), count, step, write};
  }

  Step random_step(TaskId id, bool futures) {
    Step step{{},        {},        {},         {},         {},         chance(failure_rate_),
              chance(2), chance(2), chance(12), chance(12), {run, this}};
    if (!plain_jobs_) {
      step.job.priority = pick(3) - 1;
      step.job.width = chance(10) ? 1 + pick(5) : 1;
      step.job.queue = chance(4);
    }
    for (int left = pick(3); left > 0; --left) step.views.push_back(random_view(chance(3)));
    if (id == 0 || !futures) return step;
    const auto earlier = [&] { return id - 1 - pick(std::min<int>(id, chance(2) ? 2 : 15)); };
    for (int left = chance(2) * (1 + pick(3)); left > 0; --left) {
      step.sources.push_back({earlier(), chance(2)});
    }
    if (chance(6)) step.decoy = earlier();
    if (chance(8)) step.after.push_back(earlier());
    // It may pass on the future of a task that can return nothing but what this one reads too.
    const TaskId other = earlier();
    const Step& forwarded = tasks_[other].step;
    if (forwarded.sources.empty() && !forwarded.returns_new && !forwarded.forwards) {
      step.forwards = other;
      receive(step.views, forwarded.views, false);
    }
    return step;
  }

  // Takes what is known of a producer's result, and appends the sources for the rest.
  void follow(Task& task, Source source, Views& views, std::vector<Source>& sources) {
    Task& producer = tasks_[source.producer];
    if (!producer.result) {
      producer.has_consumers = true;
      task.open.emplace(source.producer, source.writes);
      return sources.push_back(source);
    }
    receive(views, producer.result->views, source.writes);
    if (producer.result->future)
      follow(task, {*producer.result->future, source.writes}, views, sources);
  }

  void submit(TaskId id) {
    Task& task = tasks_[id];
    const Step& step = task.step;
    wait([&](Duration slice) {
      std::unique_lock guard(mutex_);
      std::vector<Source> sources;
      task.views = step.views;
      task.open.clear();
      for (const Source& source : step.sources) follow(task, source, task.views, sources);
      if ((task.has_decoy = step.decoy && !tasks_[*step.decoy].result)) {
        sources.push_back({*step.decoy, true});
        tasks_[*step.decoy].has_consumers = true;
      }
      const auto answer = scheduler_.try_submit(step.job, accesses_of(task.views), step.after,
                                                sources, [&](TaskId given) { CHECK(given == id); });
      CHECK(answer != Submitted::stale);
      guard.unlock();
      if (answer == Submitted::full) scheduler_.wait_for_room(slice);
      return answer == Submitted::accepted;
    });
  }

  void publish(TaskId id, const Result& result) {
    std::lock_guard guard(mutex_);
    tasks_[id].result = result;
    if (!tasks_[id].has_consumers) return;
    std::vector<Gain> gains;
    for (const Consumer& consumer : scheduler_.consumers(id)) {
      Task& task = tasks_[consumer.id];
      Gain& gain = gains.emplace_back(Gain{consumer.id});
      Views views;
      while (const auto source = task.open.extract(id)) {
        follow(task, {id, source.mapped()}, views, gain.added);
      }
      if (std::exchange(task.has_decoy, false)) gain.dropped.push_back(*task.step.decoy);
      gain.accesses = accesses_of(views);
      task.views.insert(task.views.end(), views.begin(), views.end());
    }
    CHECK(scheduler_.resolve(id, gains));
  }

  static Outcome run(void* self, const Turn& turn) {
    Program& program = *static_cast<Program*>(self);
    Task& task = program.tasks_[turn.id];
    for (const TaskId before : task.step.after) CHECK(program.scheduler_.finished(before));
    if (++task.turns == 1 && task.step.resumed) {
      CHECK(program.scheduler_.resume(turn.id));
      return Outcome::pending;
    }
    task.cause = turn.cause;
    if (!task.step.deferred) return program.conclude(turn.id);
    std::lock_guard guard(program.mutex_);
    program.deferred_.push_back(turn.id);
    return Outcome::pending;
  }

  Outcome conclude(TaskId id) {
    Task& task = tasks_[id];
    if (!task.cause && !task.step.fails) {
      publish(id, perform(id, task.step, task.views, memory_));
      return Outcome::done;
    }
    std::lock_guard guard(mutex_);
    task.result = Result{};  // without a call of `resolve`
    return task.step.fails ? Outcome::failed : Outcome::done;
  }

  void complete_deferred() {
    mutex_.lock();
    const std::vector<TaskId> tasks = std::exchange(deferred_, {});
    mutex_.unlock();
    for (const TaskId id : tasks) CHECK(scheduler_.complete(id, conclude(id)));
  }

  template <class Wait>
  void wait(Wait attempt) {
    const Instant start = Clock::now();
    while (!attempt(std::chrono::microseconds(50))) {
      CHECK(Clock::now() - start < kPatience);
      complete_deferred();
    }
  }

  // As wait(view) does.
  void look_at(View view, TaskId end) {
    view.write = !view.constant();
    const auto accesses = accesses_of({view});
    for (bool again = true; again;) {
      const Scheduler::Conflicts conflicts = scheduler_.conflicts(accesses, end);
      for (const TaskId task : conflicts.tasks) {
        wait([&](Duration slice) { return scheduler_.wait_for(task, slice); });
      }
      again = conflicts.ask_again;
    }
    CHECK(memory_[view.first] == oracle_.memory[view.first]);
    if (view.write) oracle_.memory[view.first] = ++memory_[view.first];
    const auto cause = scheduler_.cause_for(accesses, end);
    CHECK(cause == oracle_.cause_for({view}));
    if (!cause) return;
    scheduler_.forgive(*cause, end);
    oracle_.spoiled_views.erase(*cause);
  }

  void finish() {
    wait([&](Duration slice) { return scheduler_.wait_for_all_before(kTasks, slice); });
    CHECK(memory_ == oracle_.memory && scheduler_.unfinished() == 0);
    for (TaskId id = 0; id < kTasks; ++id) {
      CHECK(tasks_[id].cause == oracle_.causes[id]);
      CHECK(tasks_[id].turns == 1 + tasks_[id].step.resumed);
    }
    CHECK(scheduler_.has_failures() == !oracle_.spoiled_views.empty());
    scheduler_.forgive_all(kTasks);
    CHECK(!scheduler_.has_failures());
  }

  std::mt19937 random_;
  const int failure_rate_;
  const bool plain_jobs_ = chance(2);
  Oracle oracle_;
  Memory memory_ = new_memory();
  std::vector<Task> tasks_{kTasks};
  std::mutex mutex_;
  std::vector<TaskId> deferred_;
  Scheduler scheduler_;
};

}  // namespace

// The argument is the number of programs.
int main(int argc, char** argv) {
  const unsigned programs = argc > 1 ? std::stoul(argv[1]) : 240;
  for (unsigned seed = 0; seed < programs; ++seed) {
    seed % 4 ? Program(seed).submit_all() : Program(seed).replay_all();
  }
}
