// The native half of bench_map.py. Each command prints numbers on one line; times are in seconds.
// It is compiled with the library's sources, because the chain walk is not part of the C API.
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <fstream>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "capi/map.h"
#include "capi/view.h"
#include "tensormap/tensor.h"

namespace {

using namespace tensormap;
using Map = std::unique_ptr<tm_map>;

void must(tm_status status) {
  if (status == TM_OK) return;
  std::fprintf(stderr, "%s\n", tm_last_error());
  std::exit(1);
}

Map make_map(size_t capacity = 0) {
  tm_map* map;
  must(tm_map_create(capacity, TM_EXACT, &map));
  return Map(map);
}

// Seconds for each of the `calls` that `round` makes: the best round in a fifth of a second.
template <class Round>
double best_time(size_t calls, Round&& round) {
  using Clock = std::chrono::steady_clock;
  std::chrono::duration<double> best{1e9}, total{0};
  for (int rounds = 0; rounds < 3 || total.count() < 0.2; ++rounds) {
    const auto start = Clock::now();
    round();
    const std::chrono::duration<double> spent = Clock::now() - start;
    best = std::min(best, spent);
    total += spent;
  }
  return best.count() / calls;
}

double resident_bytes() {
  double size, resident;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

// Standard input holds 64-bit integers. A view is its offset, itemsize, ndim and number of steps,
// then its shape, its strides, and each step's kind, count and values.
class Input {
 public:
  Input() {
    for (int64_t word; std::fread(&word, sizeof word, 1, stdin) == 1;) words_.push_back(word);
    for (const int64_t* at = words_.data(); at != words_.data() + words_.size();) {
      tm_view view = tm_logical(1, at[0], at[2], at + 4, at + 4 + at[2], at[1]);
      view.steps = at[3];
      at += 4 + 2 * view.ndim;
      auto& steps = histories_.emplace_back();
      for (int i = 0; i < view.steps; ++i, at += 2 + at[1]) {
        steps.push_back({int32_t(at[0]), int32_t(at[1]), at + 2});
      }
      view.history = steps.data();
      views.push_back(view);
    }
  }

  std::vector<tm_view> views;

 private:
  std::vector<int64_t> words_;
  std::deque<std::vector<tm_step>> histories_;
};

enum Query { kInserted, kHalf, kMoved };

// Inserts disjoint views of one shape, and looks them up in random order.
void time_lookups(tm_map* map, size_t calls, Query query) {
  const Input input;
  const auto& views = input.views;
  for (size_t i = 0; i < views.size(); ++i) must(tm_map_insert(map, &views[i], i));
  std::mt19937 random(1);
  std::vector<std::pair<uint64_t, int64_t>> queries(calls);
  tm_view view = views[0];
  for (auto& [task, offset] : queries) {
    task = random() % (views.size() - 1);
    offset = views[task].offset + (query == kMoved);
  }
  std::vector<int64_t> shape(view.shape, view.shape + view.ndim);
  if (query == kHalf) shape[0] /= 2;
  view.shape = shape.data();
  std::printf("%g\n", best_time(calls, [&] {
                for (const auto& [task, offset] : queries) {
                  uint64_t found[3];
                  size_t count;
                  view.offset = offset;
                  must(tm_map_lookup_all(map, &view, found, 3, &count));
                  if ((count > 1) != (query == kMoved) || !std::count(found, found + count, task))
                    std::abort();
                }
              }));
}

// One test of two footprints by each method, in the order of tm_method, on pairs of views.
void time_methods() {
  const Input input;
  std::vector<Footprint> footprints;
  for (const tm_view& view : input.views) footprints.push_back(footprint_of(view));
  for (const tm_method method : {TM_EXACT, TM_BBOX, TM_HBB, TM_GCD}) {
    std::printf("%g ", best_time(footprints.size() / 2, [&, how = method_of(method)] {
                  for (size_t i = 0; i < footprints.size(); i += 2) {
                    overlaps(footprints[i], footprints[i + 1], how);
                  }
                }));
  }
}

// A task reads three neighbouring tiles of one array and writes the middle one of the other.
class Stencil {
 public:
  static constexpr uint64_t kWindow = 1024;

  Stencil(int64_t width, bool columns, bool finish = false)
      : width_(width), ndim_(columns ? 2 : 1), finish_(finish) {
    strides_[0] = columns ? (width + 2) * 64 * 8 : 8;
  }

  void run(uint64_t tasks) {
    for (const uint64_t end = task_ + tasks; task_ < end; ++task_) {
      if (++tile_ > width_) tile_ = 1, source_ ^= 1;
      const tm_view reads[] = {tile(source_, tile_ - 1), tile(source_, tile_),
                               tile(source_, tile_ + 1)};
      const tm_view write = tile(source_ ^ 1, tile_);
      uint64_t before[8];
      size_t count;
      must(tm_map_add_task(map_.get(), task_, reads, 3, &write, 1, before, 8, &count));
      if (task_ < kWindow) continue;
      if (finish_) {
        must(tm_map_finish(map_.get(), task_ - kWindow));
      } else if (task_ % 64 == 0) {
        must(tm_map_retire(map_.get(), task_ - kWindow));
      }
    }
  }

 private:
  tm_view tile(uint64_t array, int64_t index) const {
    return tm_logical(array, index * 64 * 8, ndim_, shape_, strides_, 8);
  }

  Map map_ = make_map();
  int64_t width_, tile_ = 0, shape_[2] = {64, 64}, strides_[2] = {0, 8};
  int32_t ndim_;
  bool finish_;
  uint64_t task_ = 0, source_ = 0;
};

void time_stencil(int64_t width, bool columns) {
  for (const bool finish : {false, true}) {
    Stencil stencil(width, columns, finish);
    std::printf("%g ", best_time(20'000, [&] { stencil.run(20'000); }));
  }
}

// Resident bytes after the first million tasks, and after ten.
void watch_stencil(int64_t width, bool columns) {
  Stencil stencil(width, columns);
  resident_bytes();  // the first reading allocates
  stencil.run(1'000'000);
  const double early = resident_bytes();
  stencil.run(9'000'000);
  std::printf("%.0f %.0f\n", early, resident_bytes());
}

// Resident and allocated bytes for each of a million tiles.
void weigh_entries(size_t capacity, bool by_add_task) {
  constexpr int64_t kSide = 1000, kPitch = kSide * 16 * 4;
  const int64_t shape[] = {16, 16}, strides[] = {kPitch, 4};
  const double before = resident_bytes();
  const Map map = make_map(capacity);
  for (int64_t i = 0; i < kSide * kSide; ++i) {
    const tm_view view =
        tm_logical(1, i / kSide * 16 * kPitch + i % kSide * 64, 2, shape, strides, 4);
    size_t count;
    must(by_add_task ? tm_map_add_task(map.get(), i, nullptr, 0, &view, 1, nullptr, 0, &count)
                     : tm_map_insert(map.get(), &view, i));
  }
  tm_map_stats stats;
  must(tm_map_get_stats(map.get(), &stats));
  std::printf("%g %g\n", (resident_bytes() - before) / stats.live,
              double(stats.memory) / stats.live);
}

// A lookup of a random tile, alone and after deriving the tile from its matrix.
void time_derived_lookups(int64_t side) {
  const int64_t whole[] = {16 * side, 16 * side}, shape[] = {16, 16};
  tm_tensor matrix, tile;
  must(tm_tensor_init(&matrix, reinterpret_cast<void*>(4096), 2, whole, 4));
  const auto derive = [&](int64_t row, int64_t column) {
    const int64_t start[] = {16 * row, 16 * column};
    must(tm_tensor_view(&matrix, &tile, start, shape, nullptr));
    return tm_view_of(&tile);
  };
  const Map map = make_map();
  for (int64_t i = 0; i < side * side; ++i) {
    const tm_view view = derive(i / side, i % side);
    must(tm_map_insert(map.get(), &view, i));
  }
  std::mt19937 random(1);
  std::vector<std::pair<int32_t, int32_t>> queries(20'000);
  for (auto& query : queries) query = {random() % side, random() % side};
  const auto time = [&](auto view_at) {
    std::printf("%g ", best_time(queries.size(), [&] {
                  for (const auto& [row, column] : queries) {
                    const tm_view& view = view_at(row, column);
                    uint64_t found;
                    size_t count;
                    must(tm_map_lookup_all(map.get(), &view, &found, 1, &count));
                    if (count != 1 || found != uint64_t(row * side + column)) std::abort();
                  }
                }));
  };
  // Worked out by hand, with no history.
  tm_view ready = tm_array(matrix.base, 2, shape, matrix.strides, 4);
  time([&](int64_t row, int64_t column) -> const tm_view& {
    ready.offset = 16 * (row * matrix.strides[0] + column * matrix.strides[1]);
    return ready;
  });
  time(derive);
}

// Task 0 never ends, and each other one ends 8 tasks later. Prints the most finished tasks that
// were live, and the time for a task.
void run_behind_straggler(bool by_finish) {
  constexpr uint64_t kTasks = 2000, kRunning = 8;
  size_t most = 0;
  const auto round = [&](bool count_live) {
    const Map map = make_map(by_finish ? 512 : 0);
    for (uint64_t task = 0; task < kTasks; ++task) {
      const tm_view tile = tm_region(1, 64 * task, 64, 0), all = tm_region(1, 0, 64 * kTasks, 0);
      size_t count;
      must(tm_map_add_task(map.get(), task, nullptr, 0, &tile, 1, nullptr, 0, &count));
      if (task <= kRunning) continue;
      must(by_finish ? tm_map_finish(map.get(), task - kRunning) : tm_map_retire(map.get(), 0));
      if (!count_live) continue;
      must(tm_map_users(map.get(), &all, nullptr, 0, &count));
      most = std::max(most, count - kRunning - 1);
    }
  };
  round(true);
  std::printf("%zu %g\n", most, best_time(kTasks, [&] { round(false); }));
}

// A write to a full map of 1,024 tiles: one that replaces an entry, and one that is refused.
void time_full_map() {
  const Map map = make_map(1024);
  uint64_t task = 0;
  const auto write = [&](uint64_t index) {
    const tm_view tile = tm_region(1, 64 * index, 64, 0);
    size_t count;
    return tm_map_add_task(map.get(), ++task, nullptr, 0, &tile, 1, nullptr, 0, &count);
  };
  for (const tm_status expected : {TM_OK, TM_MAP_FULL}) {
    std::printf("%g ", best_time(1024, [&] {
                  for (uint64_t i = 0; i < 1024; ++i) {
                    if (write(expected == TM_OK ? i : 1024) != expected) std::abort();
                  }
                }));
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::string command = argc > 1 ? argv[1] : "";
  const auto number = [&](int i) { return i < argc ? std::atoll(argv[i]) : 0; };
  if (command == "index") {
    time_lookups(make_map().get(), 100'000, Query(number(2)));
  } else if (command == "chain") {
    tm_map map{{std::nullopt, Method::exact, SIZE_MAX}};
    time_lookups(&map, 500, Query(number(2)));
  } else if (command == "methods") {
    time_methods();
  } else if (command == "stencil") {
    time_stencil(number(2), number(3));
  } else if (command == "watch") {
    watch_stencil(number(2), number(3));
  } else if (command == "weigh") {
    weigh_entries(number(2), number(3));
  } else if (command == "derive") {
    time_derived_lookups(number(2));
  } else if (command == "straggler") {
    run_behind_straggler(number(2));
  } else if (command == "full") {
    time_full_map();
  } else {
    std::fprintf(stderr, "run this through bench_map.py\n");
    return 2;
  }
}
