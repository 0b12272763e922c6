// The accesses of live tasks, in the order of their tasks, in a ring.
//
// An entry is named by its position in the endless sequence of all entries, not by its slot. Those
// before the tail are dead, so a link to one ends its chain there, whoever has taken the slot
// since, and retiring never has to unlink anything. A task's entries are adjacent.
//
// An entry that is dropped out of turn leaves a hole until the tail passes it or the ring is
// compacted. It is never the newest of a chain, and the next walk over it unlinks it.
#pragma once

#include <algorithm>
#include <cassert>
#include <cstdint>

#include "map/pool.h"

namespace tensormap {

using TaskId = uint64_t;

struct Entry {
  TaskId task;
  uint32_t back;  // how far back the previous entry of its chain lies; 0 if there is none
  Id node : 30;
  bool ordered : 1;  // its task was told to follow every earlier entry that it conflicts with
  bool dropped : 1;
};

using Position = uint64_t;  // 0 is never live

// The head of a chain. It repeats its newest entry, which is mostly the only one, since a look into
// a large ring is a cache miss.
struct Chain {
  Position newest : 61 = 0;
  bool ordered : 1 = false;
  bool has_older : 1 = false;
  bool serial : 1 = false;  // the newest entry's task follows those of all the others
  TaskId task = 0;
};

class EntryRing {
 public:
  // `slots` is a power of two, or 0 for a few.
  EntryRing(Arena& arena, size_t slots)
      : slots_(slots ? slots : 16, arena), mask_(slots_.size() - 1) {}

  size_t live() const { return live_; }

  Position head() const { return head_; }  // where the next entry will go
  bool holds(Position position) const { return position >= tail_; }
  Entry& operator[](Position position) { return slots_[position & mask_]; }

  // Frees the entries of tasks below `alive`, and the dropped ones after them.
  void sweep(TaskId alive) {
    Position at = tail_;
    size_t freed = 0;
    for (; at < head_ && ((*this)[at].dropped || (*this)[at].task < alive); ++at) {
      freed += !(*this)[at].dropped;
    }
    tail_ = at;
    live_ -= freed;
  }

  // It leaves `chain.serial` to the caller.
  void push(Chain& chain, TaskId task, Id node, bool ordered) {
    assert(head_ - tail_ < slots_.size());
    const uint32_t back = holds(chain.newest) ? head_ - chain.newest : 0;
    (*this)[head_] = {task, back, node, ordered, false};
    chain = {head_++, ordered, back != 0, chain.serial, task};
    ++live_;
  }

  // Calls `visit` with the tasks of the chain's entries, from the newest back to position `oldest`.
  // Once it returns false, so does this.
  template <class Visit>
  bool visit_tasks(const Chain& chain, Position oldest, Visit&& visit) {
    oldest = std::max(oldest, tail_);
    if (chain.newest < oldest) return true;
    if (!visit(chain.task)) return false;
    if (!chain.has_older) return true;
    for (Position at = before(chain.newest); at >= oldest; at = before(at)) {
      if (!visit((*this)[at].task)) return false;
    }
    return true;
  }

  size_t length(const Chain& chain) {
    size_t count = 0;
    visit_tasks(chain, 0, [&](TaskId) { return ++count; });
    return count;
  }

  void drop(Chain& chain) {
    for (Position at = chain.newest; holds(at); at = before(at)) {
      (*this)[at].dropped = true;
      --live_;
    }
    chain = {};
  }

  template <class ChainOf>
  void drop_task(TaskId task, ChainOf&& chain_of) {
    Position at = first_from(task);
    for (; at < head_ && (*this)[at].task == task; ++at) {
      Entry& entry = (*this)[at];
      if (entry.dropped) continue;
      entry.dropped = true;
      --live_;
      Chain& chain = chain_of(entry.node);
      if (chain.newest != at) continue;
      const Position older = before(at);
      chain = holds(older) ? chain_from(older) : Chain{};
    }
    last_dropped_ = at;
  }

  bool has_room(size_t count) const { return head_ - tail_ + count <= slots_.size(); }
  size_t slots() const { return slots_.size(); }

  // Closes the holes that dropped entries left, in a ring of `slots` slots: a power of two.
  template <class ChainOf>
  [[gnu::noinline]] void compact(size_t slots, ChainOf&& chain_of) {
    if (slots > (size_t{1} << 31)) throw std::bad_alloc();
    Table<Entry> old(slots_.get_allocator());
    if (slots != slots_.size()) {
      old.resize(slots);
      old.swap(slots_);
    }
    const Table<Entry>& source = old.empty() ? slots_ : old;
    const Position begin = tail_, end = head_;
    // One turn on, every old position is dead, and in place no entry is written before it is read.
    head_ = tail_ = begin + source.size();
    mask_ = slots - 1;
    live_ = 0;
    for (Position position = begin; position < end; ++position) {
      const Entry entry = source[position & (source.size() - 1)];
      if (!entry.dropped) push(chain_of(entry.node), entry.task, entry.node, entry.ordered);
    }
  }

 private:
  // The next older entry of the chain that is not dropped, or a position that is dead.
  Position before(Position position) {
    Entry& entry = (*this)[position];
    while (entry.back != 0) {
      const Position older = position - entry.back;
      if (!holds(older) || !(*this)[older].dropped) return older;
      const uint32_t further = (*this)[older].back;
      entry.back = further ? entry.back + further : 0;
    }
    return 0;
  }

  Chain chain_from(Position newest) {
    const Entry& entry = (*this)[newest];
    return {newest, entry.ordered, entry.back != 0, false, entry.task};
  }

  // The first entry whose task is not below `task`, or the head. Tasks tend to finish near each
  // other, so the search spreads out from the last one.
  Position first_from(TaskId task) {
    Position low = std::clamp(last_dropped_, tail_, head_), high = low;
    for (size_t step = 1; high < head_ && (*this)[high].task < task; step *= 4) {
      low = high + 1;
      high = std::min(high + step, head_);
    }
    for (size_t step = 1; low > tail_ && (*this)[low - 1].task >= task; step *= 4) {
      high = low - 1;
      low -= std::min<Position>(step, low - tail_);
    }
    while (low < high) {
      const Position middle = low + (high - low) / 2;
      const bool below = (*this)[middle].task < task;
      low = below ? middle + 1 : low;
      high = below ? high : middle;
    }
    return low;
  }

  Table<Entry> slots_;
  size_t mask_;
  Position tail_ = 1, head_ = 1;
  Position last_dropped_ = 0;
  size_t live_ = 0;
};

}  // namespace tensormap
