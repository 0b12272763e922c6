// A tm_map beside a plain list of every live access, against which each answer is checked.
#pragma once

#include <cstring>
#include <map>
#include <optional>
#include <set>

#include "tensormap/map.h"
#include "view_model.h"

class MapModel {
 public:
  MapModel(size_t capacity, tm_method method, bool in_buffer = false)
      : capacity_(capacity), exact_(method == TM_EXACT) {
    if (capacity && in_buffer) {
      size_t size;
      CHECK(tm_map_buffer_size(capacity, method, &size) == TM_OK);
      const size_t skew = capacity % 64;
      buffer_.assign(skew + size, 0xa5);
      CHECK(tm_map_create_in(buffer_.data() + skew, size, capacity, method, &map_) == TM_OK);
    } else {
      CHECK(tm_map_create(capacity, method, &map_) == TM_OK);
    }
    first_memory_ = stats().memory;
  }
  MapModel(const MapModel&) = delete;
  ~MapModel() { tm_map_destroy(map_); }

  // These two return false if the map was full.
  bool add_task(uint64_t task, const std::vector<View>& reads, const std::vector<View>& writes,
                bool with_hazards = false) {
    std::vector<tm_view> views;
    std::vector<Access> fresh;
    for (const auto* list : {&reads, &writes}) {
      for (const View& view : *list) {
        views.push_back(view.c());
        fresh.push_back({task, view, Bytes(view), list == &writes});
      }
    }
    const tm_map_stats old = stats();
    size_t count;
    const tm_view *first = views.data(), *written = first + reads.size();
    const tm_status status =
        with_hazards ? tm_map_add_task_with_hazards(map_, task, first, reads.size(), written,
                                                    writes.size(), nullptr, nullptr, 0, &count)
                     : tm_map_add_task(map_, task, first, reads.size(), written, writes.size(),
                                       nullptr, 0, &count);
    if (refused(task, status, old, views.size())) return false;
    check_edges(task, fresh, result(count));
    if (with_hazards) check_hazards(fresh, result(count));
    for (const Access& write : fresh) {
      if (!write.write) continue;
      for (Access& other : accesses_) {
        if (!write.bytes.holds(other.bytes)) continue;
        other.may_be_dropped = true;
        other.is_dropped |= write.view == other.view || write.view.shape.empty();
      }
      for (Access& read : fresh)
        read.may_be_dropped |= !read.write && write.bytes.holds(read.bytes);
    }
    record(fresh);
    return true;
  }

  bool insert(uint64_t task, const View& view) {
    const tm_view c = view.c();
    const tm_map_stats old = stats();
    if (refused(task, tm_map_insert(map_, &c, task), old, 1)) return false;
    ancestors_[task];
    record({{task, view, Bytes(view), true}});
    return true;
  }

  void lookup(const View& view) {
    const tm_view c = view.c();
    size_t count;
    CHECK(tm_map_lookup_all(map_, &c, nullptr, 0, &count) == TM_OK);
    const std::vector<uint64_t> tasks = result(count);
    CHECK(std::ranges::adjacent_find(tasks, std::less_equal{}) == tasks.end());
    check_found(tasks, view, false);

    uint64_t newest;
    bool found;
    CHECK(tm_map_lookup(map_, &c, &newest, &found) == TM_OK);
    CHECK(found == !tasks.empty() && (!found || newest == tasks[0]));
  }

  void users(const View& view) {
    const tm_view c = view.c();
    size_t count;
    CHECK(tm_map_users(map_, &c, nullptr, 0, &count) == TM_OK);
    const std::vector<uint64_t> tasks = result(count);
    CHECK(std::ranges::adjacent_find(tasks, std::greater_equal{}) == tasks.end());
    check_found(tasks, view, true);
  }

  // Finishes the first task from `task` on that waits for no other, if there is one.
  void finish_from(uint64_t task) {
    const auto ready =
        std::find_if(ancestors_.lower_bound(task), ancestors_.end(), [&](auto& each) {
          return std::ranges::none_of(each.second,
                                      [&](uint64_t id) { return ancestors_.contains(id); });
        });
    if (ready == ancestors_.end()) return;
    task = ready->first;
    CHECK(tm_map_finish(map_, task) == TM_OK);
    ancestors_.erase(ready);
    std::erase_if(accesses_, [&](const Access& access) { return access.task == task; });
    newest_finished_ = std::max(newest_finished_, std::optional(task));
    record({});
  }

  void retire(uint64_t last_task_alive) {
    CHECK(tm_map_retire(map_, last_task_alive) == TM_OK);
    alive_ = std::max(alive_, last_task_alive);
    ancestors_.erase(ancestors_.begin(), ancestors_.lower_bound(alive_));
    record({});
  }

  void cleanup() { CHECK(tm_map_cleanup(map_) == TM_OK); }

  tm_map_stats stats() {
    tm_map_stats counts;
    CHECK(tm_map_get_stats(map_, &counts) == TM_OK);
    return counts;
  }

 private:
  struct Access {
    uint64_t task;
    View view;
    Bytes bytes;
    bool write;
    bool may_be_dropped = false;  // a later write holds all of it
    bool is_dropped = false;      // and the map has promised to see that
  };

  std::vector<uint64_t> result(size_t count) {
    std::vector<uint64_t> tasks(count);
    CHECK(tm_map_last_result(map_, tasks.data(), tasks.size(), &count) == TM_OK);
    CHECK(count == tasks.size());
    return tasks;
  }

  bool refused(uint64_t task, tm_status status, const tm_map_stats& old, size_t views) {
    CHECK((status == TM_INVALID_ARGUMENT) ==
          (task == newest_recorded_ && task == newest_finished_));
    if (status == TM_OK) newest_recorded_ = task;
    if (status == TM_OK || status == TM_INVALID_ARGUMENT) return status != TM_OK;
    const tm_map_stats now = stats();
    CHECK(status == TM_MAP_FULL && capacity_ && old.live + views > capacity_);
    CHECK(std::memcmp(&old, &now, sizeof now) == 0);
    return true;
  }

  void check_found(const std::vector<uint64_t>& tasks, const View& view, bool reads_too) {
    const Bytes bytes(view);
    std::set<uint64_t> allowed;
    for (const Access& access : accesses_) {
      if (!(access.write || reads_too) || access.is_dropped) continue;
      const bool meets = access.bytes.meets(bytes);
      if (meets || !exact_) allowed.insert(access.task);
      if (meets && !access.may_be_dropped) CHECK(std::ranges::count(tasks, access.task));
    }
    for (const uint64_t task : tasks) CHECK(allowed.contains(task));
  }

  void check_hazards(const std::vector<Access>& fresh, const std::vector<uint64_t>& before) {
    std::vector<tm_hazards> hazards(before.size());
    size_t count;
    CHECK(tm_map_last_hazards(map_, hazards.data(), hazards.size(), &count) == TM_OK);
    CHECK(count == before.size());
    for (size_t i = 0; i < count; ++i) {
      int least = 0, most = 0;
      for (const Access& old : accesses_) {
        for (const Access& access : fresh) {
          if (old.task != before[i] || old.is_dropped || !(old.write || access.write)) continue;
          const int hazard = !access.write ? TM_READ_AFTER_WRITE
                             : old.write   ? TM_WRITE_AFTER_WRITE
                                           : TM_WRITE_AFTER_READ;
          const bool meets = old.bytes.meets(access.bytes);
          if (meets || !exact_) most |= hazard;
          if (meets && !old.may_be_dropped) least |= hazard;
        }
      }
      CHECK(hazards[i] && (hazards[i] & least) == least && (hazards[i] | most) == most);
    }
  }

  // Every edge is a conflict, and every conflict is a path of edges.
  void check_edges(uint64_t task, const std::vector<Access>& fresh,
                   const std::vector<uint64_t>& before) {
    CHECK(std::ranges::adjacent_find(before, std::greater_equal{}) == before.end());
    std::set<uint64_t> conflicts;
    for (const Access& old : accesses_) {
      for (const Access& access : fresh) {
        if (old.task != task && (old.write || access.write) && old.bytes.meets(access.bytes)) {
          conflicts.insert(old.task);
        }
      }
    }
    std::set<uint64_t>& ancestors = ancestors_[task];
    for (const uint64_t other : before) {
      CHECK(ancestors_.contains(other) && other < task && (!exact_ || conflicts.contains(other)));
      const std::set<uint64_t>& theirs = ancestors_[other];
      ancestors.insert(theirs.lower_bound(alive_), theirs.end());
      ancestors.insert(other);
    }
    CHECK(std::ranges::includes(ancestors, conflicts));
  }

  void record(const std::vector<Access>& fresh) {
    for (auto access = fresh.begin(); access != fresh.end(); ++access) {
      if (access->bytes.ranges.empty()) continue;
      accesses_.push_back(*access);
      accesses_.back().may_be_dropped |=
          std::any_of(fresh.begin(), access, [&](const Access& twin) {
            return twin.write == access->write && twin.bytes == access->bytes;
          });
    }
    std::erase_if(accesses_, [&](const Access& access) { return access.task < alive_; });
    size_t least = 0, most = 0;
    for (const Access& access : accesses_)
      least += !access.may_be_dropped, most += !access.is_dropped;
    const tm_map_stats now = stats();
    CHECK(least <= now.live && now.live <= most);
    CHECK(!capacity_ || (now.live <= capacity_ && now.memory == first_memory_));
  }

  std::vector<unsigned char> buffer_;
  tm_map* map_;
  size_t capacity_, first_memory_;
  bool exact_;
  uint64_t alive_ = 0;
  std::optional<uint64_t> newest_recorded_, newest_finished_;
  std::vector<Access> accesses_;
  std::map<uint64_t, std::set<uint64_t>> ancestors_;  // of each live task
};

// A program of random calls, with about `window` tasks live. Half its views were used before.
template <class Draw>
class RandomProgram {
 public:
  RandomProgram(Draw& draw, MapModel& model, uint64_t first_task, uint64_t window, int64_t unit)
      : draw_(draw),
        model_(model),
        first_(first_task),
        task_(first_task),
        window_(window),
        unit_(unit) {}

  void step() {
    const int64_t choice = draw_.below(100);
    if (choice < 70) {
      task_ += draw_.below(20) != 1;
      const std::vector<View> reads = views(4), writes = views(3);
      if (choice < 60 ? !model_.add_task(task_, reads, writes, choice < 20)
                      : !model_.insert(task_, view())) {
        model_.retire(task_ - draw_.below(std::min(window_, task_ - first_) + 1));
      }
    } else if (choice < 78) {
      model_.lookup(view());
    } else if (choice < 82) {
      model_.users(view());
    } else if (choice < 91) {
      for (int64_t left = draw_.below(6); left > 0; --left) {
        model_.finish_from(task_ - draw_.below(std::min(window_, task_ - first_) + 1));
      }
    } else if (choice < 99) {
      model_.retire(task_ - std::min(window_, task_ - first_));
    } else {
      model_.cleanup();
    }
  }

 private:
  View view() {
    if (!used_.empty() && draw_.below(2)) {
      return used_[used_.size() - 1 - draw_.below(std::min<uint64_t>(used_.size(), 4 * window_))];
    }
    const int64_t kind = draw_.below(40);
    View fresh = kind < 32 ? any_slice(draw_, unit_) : any_view(draw_, unit_, kind < 37 ? 2 : 6);
    if (kind == 39)
      fresh = {.offset = draw_.below(2048) * unit_, .itemsize = draw_.below(2048) * unit_};
    if (draw_.below(8) == 1) fresh.storage = draw_.below(30);
    return used_.emplace_back(fresh);
  }

  std::vector<View> views(int64_t most) {
    std::vector<View> all(draw_.below(most));
    for (View& each : all) each = view();
    return all;
  }

  Draw& draw_;
  MapModel& model_;
  uint64_t first_, task_, window_;
  int64_t unit_;
  std::vector<View> used_;
};
