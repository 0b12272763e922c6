#include "kernels/fused/pool.h"

#include <cfenv>
#include <memory>

#include "kernels/fused/stages.h"
#include "platform/clock.h"
#include "scheduler/scheduler.h"

namespace tensormap::fused {
namespace {

constexpr size_t kWindow = 4096;
constexpr size_t kMostKeptBytes = 6 << 20;  // by a scheduler's map, between batches
constexpr auto kPatience = std::chrono::seconds(1);

// One for each number of workers, made on first use and never destroyed. A forked child has none of
// its parent's threads, and makes its own. There is no lock that a fork could find held.
Scheduler& scheduler_for(int workers) {
  static constinit std::array<std::atomic<Scheduler*>, Scheduler::kMostWorkers + 1> schedulers{};
  Scheduler* known = schedulers[workers].load();
  if (known && !known->forked()) return *known;
  auto made = std::make_unique<Scheduler>(
      Scheduler::Options{.workers = workers, .window = kWindow, .caller_helps = true});
  return schedulers[workers].compare_exchange_strong(known, made.get()) ? *made.release() : *known;
}

// Waking a worker costs the caller tens of microseconds, and the worker comes later still. That is
// repaid by a long batch, or by the next ones if they follow before it is asleep again.
constexpr int64_t kAwakeNanoseconds = 50'000;
constexpr int64_t kWorkToWake = 8;  // times `parallel_work`
constinit std::atomic<int64_t> last_batch_end{0};

struct Shared {
  int workers;
  std::fenv_t environment{};
  std::atomic<size_t> unfinished{0};
};

// One band of a stage, or several stages that are too small to cut.
struct Tile {
  std::span<const Stage> stages;
  int64_t band;
  TileRecord* records;  // one for each statement, if they are wanted
  Shared* shared;

  void run(int worker) const {
    TileRecord* record = records;
    for (const Stage& stage : stages) {
      const int64_t first = stage.first_row(band), last = stage.first_row(band + 1);
      for (const Statement& statement : stage.statements) {
        const int64_t start = record ? nanoseconds() : 0;
        run_rows(statement, first, last);
        if (record) *record++ = {&statement, first, last, worker, start, nanoseconds()};
      }
    }
  }
};

Outcome run_job(void* argument, const Turn& turn) {
  const Tile& tile = *static_cast<Tile*>(argument);
  std::fesetenv(&tile.shared->environment);
  tile.run(std::min(turn.worker, tile.shared->workers - 1));  // a helper takes the last number
  tile.shared->unfinished.fetch_sub(1, std::memory_order_release);
  return Outcome::done;
}

std::vector<Tile> make_tiles(std::span<const Stage> stages, Shared& shared,
                             std::vector<TileRecord>* records) {
  size_t count = 0;
  for (const Stage& stage : stages) count += stage.tiles * stage.statements.size();
  if (records) records->resize(count);
  TileRecord* record = records ? records->data() : nullptr;
  std::vector<Tile> tiles;
  for (const Stage& stage : stages) {
    for (int64_t band = 0; band < stage.tiles; ++band) {
      if (stage.tiles == 1 && !tiles.empty() && tiles.back().stages.back().tiles == 1) {
        tiles.back().stages = {tiles.back().stages.data(), &stage + 1};
      } else {
        tiles.push_back({{&stage, 1}, band, record, &shared});
      }
      if (record) record += stage.statements.size();
    }
  }
  return tiles;
}

void submit(Scheduler& scheduler, Tile& tile, std::vector<Access>& accesses) {
  accesses.clear();
  for (const Stage& stage : tile.stages) stage.add_accesses(tile.band, accesses);
  const auto count = [&](TaskId) { tile.shared->unfinished.fetch_add(1); };
  while (scheduler.try_submit({run_job, &tile}, accesses, {}, {}, count) != Submitted::accepted) {
    scheduler.help_until([&] { return scheduler.unfinished() <= kWindow * 3 / 4; }, kPatience);
  }
}

void run_together(std::span<Tile> tiles, Shared& shared) {
  Scheduler& scheduler = scheduler_for(shared.workers);
  std::fegetenv(&shared.environment);
  std::exception_ptr failure;
  try {
    std::vector<Access> accesses;
    for (Tile& tile : tiles) submit(scheduler, tile, accesses);
  } catch (...) {
    failure = std::current_exception();  // the tiles that were submitted still use this frame
  }
  const auto done = [&] { return shared.unfinished.load(std::memory_order_acquire) == 0; };
  while (!scheduler.help_until(done, kPatience)) {
  }
  std::fesetenv(&shared.environment);  // it may have helped another caller
  if (failure) std::rethrow_exception(failure);
  scheduler.shrink_map_beyond(kMostKeptBytes);  // if a tile is still ending, the next batch does it
}

}  // namespace

int64_t nanoseconds() { return std::chrono::nanoseconds(Clock::now().time_since_epoch()).count(); }

bool is_large(int64_t work) { return work >= kWorkToWake * thresholds.parallel_work; }

bool would_share(int64_t work) {
  if (work < thresholds.parallel_work) return false;
  return is_large(work) ||
         nanoseconds() - last_batch_end.load(std::memory_order_relaxed) < kAwakeNanoseconds;
}

void run_batch(std::span<const Statement> batch, int workers, std::vector<TileRecord>* records) {
  const std::vector<Stage> stages = make_stages(batch, workers);
  Shared shared{workers};
  std::vector<Tile> tiles = make_tiles(stages, shared, records);
  if (workers == 1 || tiles.size() == 1) {
    for (const Tile& tile : tiles) tile.run(0);
  } else {
    run_together(tiles, shared);
  }
  last_batch_end.store(nanoseconds(), std::memory_order_relaxed);
}

}  // namespace tensormap::fused
