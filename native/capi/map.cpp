#include "capi/map.h"

#include <algorithm>

#include "capi/guard.h"
#include "capi/view.h"

using namespace tensormap;

namespace {

// The caller's array for a result. It is checked first, so that a bad one changes nothing.
class Output {
 public:
  Output(uint64_t* tasks, size_t room, size_t* count)
      : tasks_(room ? &required(tasks, "tasks") : tasks, room), count_(required(count, "count")) {}

  void write(const std::vector<TaskId>& result) const {
    std::copy_n(result.begin(), std::min(result.size(), tasks_.size()), tasks_.begin());
    count_ = result.size();
  }

 private:
  std::span<uint64_t> tasks_;
  size_t& count_;
};

// The view as the only one of the map's accesses.
std::span<const Access> access_of(tm_map* map, const tm_view* view, bool write) {
  required(map, "map").accesses.clear();
  append_accesses(view, 1, write, "view", map->accesses);
  return map->accesses;
}

}  // namespace

tm_status tm_map_create(size_t capacity, tm_method method, tm_map** map) {
  return guarded([&] {
    required(map, "map") = nullptr;
    *map = new tm_map{{capacity ? std::optional(capacity) : std::nullopt, method_of(method)}};
  });
}

void tm_map_destroy(tm_map* map) { delete map; }

tm_status tm_map_insert(tm_map* map, const tm_view* view, uint64_t task) {
  return guarded([&] {
    const auto write = access_of(map, view, true);
    map->map.insert(task, write);
  });
}

tm_status tm_map_lookup(tm_map* map, const tm_view* view, uint64_t* task, bool* found) {
  return guarded([&] {
    required(task, "task");
    required(found, "found");
    const auto read = access_of(map, view, false);
    const auto newest = map->map.lookup(read);
    *found = newest.has_value();
    if (newest) *task = *newest;
  });
}

tm_status tm_map_lookup_all(tm_map* map, const tm_view* view, uint64_t* tasks, size_t room,
                            size_t* count) {
  return guarded([&] {
    const Output output(tasks, room, count);
    const auto read = access_of(map, view, false);
    map->map.lookup_all(read, map->next_result);
    map->result.swap(map->next_result);
    output.write(map->result);
  });
}

tm_status tm_map_add_task(tm_map* map, uint64_t task, const tm_view* reads, size_t read_count,
                          const tm_view* writes, size_t write_count, uint64_t* tasks, size_t room,
                          size_t* count) {
  return guarded([&] {
    const Output output(tasks, room, count);
    required(map, "map").accesses.clear();
    append_accesses(reads, read_count, false, "reads", map->accesses);
    append_accesses(writes, write_count, true, "writes", map->accesses);
    map->map.add_task(task, map->accesses, map->next_result);
    map->result.swap(map->next_result);
    output.write(map->result);
  });
}

tm_status tm_map_last_result(const tm_map* map, uint64_t* tasks, size_t room, size_t* count) {
  return guarded([&] { Output(tasks, room, count).write(required(map, "map").result); });
}

tm_status tm_map_retire(tm_map* map, uint64_t last_task_alive) {
  return guarded([&] { required(map, "map").map.retire(last_task_alive); });
}

tm_status tm_map_cleanup(tm_map* map) {
  return guarded([&] { required(map, "map").map.cleanup(); });
}

tm_status tm_map_get_stats(tm_map* map, tm_map_stats* stats) {
  return guarded([&] {
    const MapStats counts = required(map, "map").map.stats();
    const auto by = [&](Tier tier) { return counts.answers[static_cast<size_t>(tier)]; };
    required(stats, "stats") = {counts.live,         counts.memory,     counts.searches,
                                counts.candidates(), by(Tier::bounds),  by(Tier::history),
                                by(Tier::dense),     by(Tier::lattice), by(Tier::search),
                                by(Tier::budget)};
  });
}
