// The accesses of live tasks, in the order of their tasks, in a ring.
//
// An entry is named by its position in the endless sequence of all entries, not by its slot. Those
// before the tail are dead, so a link to one ends its chain there, whoever has taken the slot
// since, and retiring never has to unlink anything. A task's entries are adjacent.
#pragma once

#include <cassert>
#include <cstdint>
#include <vector>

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

class EntryRing {
 public:
  using Position = uint64_t;  // 0 is never live

  size_t live() const { return live_; }
  size_t memory() const { return slots_.capacity() * sizeof(Entry); }

  bool holds(Position position) const { return position >= tail_; }
  Entry& operator[](Position position) { return slots_[position & mask_]; }
  Position before(Position position) {
    const uint32_t back = (*this)[position].back;
    return back ? position - back : 0;
  }

  // Frees the entries of tasks below `alive`.
  void sweep(TaskId alive) {
    for (; tail_ < head_ && (*this)[tail_].task < alive; ++tail_) live_ -= !(*this)[tail_].dropped;
  }

  // Puts an entry at the head of the chain `newest`.
  void push(Position& newest, TaskId task, Id node, bool ordered) {
    assert(head_ - tail_ < slots_.size());
    const uint32_t back = holds(newest) ? head_ - newest : 0;
    (*this)[head_] = {task, back, node, ordered, false};
    newest = head_++;
    ++live_;
  }

  size_t chain_length(Position newest) {
    size_t length = 0;
    for (; holds(newest); newest = before(newest)) ++length;
    return length;
  }

  void drop_chain(Position& newest) {
    for (; holds(newest); newest = before(newest)) {
      (*this)[newest].dropped = true;
      --live_;
    }
  }

  bool has_room(size_t count) const { return head_ - tail_ + count <= slots_.size(); }
  size_t slots() const { return slots_.size(); }

  // Closes the holes that dropped entries left, in a ring of `slots` slots: a power of two.
  // `newest_of(node)` is the head of a node's chain.
  template <class NewestOf>
  void compact(size_t slots, NewestOf&& newest_of) {
    if (slots > (size_t{1} << 31)) throw std::bad_alloc();
    std::vector<Entry> old;
    if (slots != slots_.size()) {
      old.resize(slots);
      old.swap(slots_);
    }
    const std::vector<Entry>& source = old.empty() ? slots_ : old;
    const Position begin = tail_, end = head_;
    // One turn on, every old position is dead, and in place no entry is written before it is read.
    head_ = tail_ = begin + source.size();
    mask_ = slots - 1;
    live_ = 0;
    for (Position position = begin; position < end; ++position) {
      const Entry entry = source[position & (source.size() - 1)];
      if (!entry.dropped) push(newest_of(entry.node), entry.task, entry.node, entry.ordered);
    }
  }

 private:
  std::vector<Entry> slots_ = std::vector<Entry>(16);
  size_t mask_ = 15;
  Position tail_ = 1, head_ = 1;
  size_t live_ = 0;
};

}  // namespace tensormap
