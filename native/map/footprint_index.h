// The distinct footprints that a map knows, each once for reading and once for writing: found by
// value through a hash, or by place through their storage.
//
// A storage is found by a hash of its name alone, so all its views meet. It keeps its reads and its
// writes apart, so that a read never looks at other reads. Each side is a chain, newest first,
// while it is short, and a tree of boxes beyond that. If a fixed map runs out of pages for trees,
// a side is both.
#pragma once

#include <algorithm>

#include "layout/overlap.h"
#include "map/box_forest.h"
#include "map/budget.h"
#include "map/cell_chains.h"
#include "map/entry_ring.h"
#include "map/hashed_pool.h"

namespace tensormap {

// One footprint, read or written. It is packed, since there may be millions.
struct Node {
  static constexpr size_t kAxes = 2;
  static constexpr Id kInTree = kNoId - 1;

  uint64_t last() const { return first + (run - 1) + axes[0].reach + axes[1].reach; }

  uint64_t first, run;
  std::array<Axis, kAxes> axes;  // the last reach includes those of the further axes
  uint32_t hash;
  Id same_hash;
  Id storage = kNoId;  // kNoId while the node is free
  Id cells;            // the further axes, and then the steps of the history
  Id older;            // the next in its storage's chain, or kInTree
  uint8_t rank;
  uint8_t steps : 7;
  bool run_is_item : 1;
  bool write;

  // The rest belongs to the map, and the index leaves it alone.
  uint8_t idle_visits;
  Chain entries;
  uint32_t pinned;  // the number of the last call that used it
  uint32_t generation;
  struct {
    uint32_t epoch, start, size;
  } neighbours;
  uint32_t covered;  // the number of the last call that wrote all of it
};

class FootprintIndex {
 public:
  // Chains of more than `longest_chain` nodes become trees.
  FootprintIndex(Arena& arena, const Budget& budget, Method method, size_t longest_chain);
  static size_t bytes_for(const Budget& budget);

  bool chains_only() const { return longest_chain_ == SIZE_MAX; }
  size_t size() const { return nodes_.size(); }
  Id end() const { return nodes_.end(); }
  Node& operator[](Id id) { return nodes_[id]; }
  const Storage& storage_of(const Node& node) const { return storages_[node.storage].name; }
  Footprint footprint_of(Id id, Footprint::Room& room) const { return unpack(nodes_[id], room); }

  // The node that the method cannot tell from `footprint`, or kNoId.
  Id find(const Footprint& footprint, bool write) const {
    return nodes_.find(hash_of(footprint, write), [&](const Node& node) {
      return node.first == footprint.first && node.run == footprint.run && node.write == write &&
             storage_of(node) == footprint.storage && has_axes_of(node, footprint) &&
             (method_ == Method::exact || same_to_method(node, footprint));
    });
  }

  // False only if find() would fail. It spares a large table's cache misses.
  bool has_span_of(const Footprint& footprint) const {
    return span_counts_[span_class(footprint.first, footprint.last)] > 0;
  }

  // Whether the budget has room left for the footprint's further axes and history.
  bool fits_budget(const Footprint& footprint) const {
    return cells_.fits_plan(cells_for(footprint));
  }
  // Changes nothing if it throws.
  Id add(const Footprint& footprint, bool write);
  void remove(Id id) noexcept;

  // Fills `found` with every write, and with `reads_too` every read, that the method might say
  // overlaps `footprint`. It may give up, returning false, if there are more than `limit`.
  bool candidates(const Footprint& footprint, bool reads_too, Table<Id>& found,
                  size_t limit = SIZE_MAX) const;

 private:
  struct Side {
    Id chain = kNoId;
    Id tree = kNoId;
    uint32_t size = 0;
  };
  struct StorageRecord {
    Storage name;
    uint32_t hash;
    Id same_hash;
    std::array<Side, 2> sides;  // by Node::write
  };

  static uint32_t hash_of(const Footprint& footprint, bool write) {
    return static_cast<uint32_t>(footprint.hash()) ^ write;
  }
  static size_t span_class(uint64_t first, uint64_t last) {
    return Footprint::mix(last - first) >> 58;
  }
  bool has_axes_of(const Node& node, const Footprint& footprint) const {
    const auto axes = footprint.axes();
    if (axes.size() != node.rank) return false;
    if (node.rank > Node::kAxes) return has_many_axes_of(node, footprint);
    return (node.rank < 1 || axes[0] == node.axes[0]) && (node.rank < 2 || axes[1] == node.axes[1]);
  }
  bool has_many_axes_of(const Node& node, const Footprint& footprint) const;
  // The cheap methods see more than the bytes.
  bool same_to_method(const Node& node, const Footprint& footprint) const;
  Id find_storage(const Storage& name) const;
  Box box_of(const Footprint& footprint) const;
  History kept_history(const Footprint& footprint) const {
    return method_ == Method::hbb ? footprint.history() : History();
  }
  size_t cells_for(const Footprint& footprint) const {
    return std::max(footprint.axes().size(), Node::kAxes) - Node::kAxes +
           kept_history(footprint).size();
  }
  void pack(Node& node, const Footprint& footprint);
  Footprint unpack(const Node& node, Footprint::Room& room) const;
  void unpack_cells(const Node& node, Footprint& footprint, Footprint::Room& room) const;
  void place(Side& side, Id id, const Footprint& footprint) noexcept;

  Method method_;
  size_t longest_chain_;
  HashedPool<Node> nodes_;
  HashedPool<StorageRecord> storages_;
  CellChains cells_;
  BoxForest forest_;
  std::array<uint32_t, 64> span_counts_{};  // nodes, by span_class
};

}  // namespace tensormap
