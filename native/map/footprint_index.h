// The distinct footprints that a map knows, each once for reading and once for writing: found by
// value through a hash, or by place through their storage.
//
// A storage is found by a hash of its name alone, so all its views meet. It keeps its reads and its
// writes apart, so that a read never looks at other reads. Each side is a chain, newest first,
// while it is short, and a tree of boxes beyond that.
#pragma once

#include <algorithm>
#include <vector>

#include "layout/overlap.h"
#include "map/box_forest.h"
#include "map/entry_ring.h"
#include "map/hashed_pool.h"

namespace tensormap {

// One footprint, read or written. It is packed, since there may be millions.
struct Node {
  uint64_t last() const { return first + (run - 1) + axes[0].reach + axes[1].reach; }

  uint64_t first, run;
  std::array<Axis, 2> axes;  // if there are more, only the sum of their reaches
  uint32_t hash;
  Id same_hash;
  Id storage = kNoId;  // kNoId while the node is free
  Id whole;            // the Footprint itself, if the fields above cannot hold it; else kNoId
  Id older;            // the next in its storage's chain
  uint8_t rank;
  bool run_is_item;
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
  FootprintIndex(Method method, size_t longest_chain)
      : method_(method), longest_chain_(longest_chain) {}

  // Allocates all that `nodes` nodes can need.
  void reserve(size_t nodes);
  size_t memory() const;

  bool chains_only() const { return longest_chain_ == SIZE_MAX; }
  size_t size() const { return nodes_.size(); }
  Id end() const { return nodes_.end(); }
  Node& operator[](Id id) { return nodes_[id]; }
  const Storage& storage_of(const Node& node) const { return storages_[node.storage].name; }
  Footprint footprint_of(Id id) const;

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

  // Changes nothing if it throws.
  Id add(const Footprint& footprint, bool write);
  void remove(Id id) noexcept;

  // Fills `found` with every write, and with `reads_too` every read, that the method might say
  // overlaps `footprint`. It may give up, returning false, if there are more than `limit`.
  bool candidates(const Footprint& footprint, bool reads_too, std::vector<Id>& found,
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
    if (node.whole != kNoId) return std::ranges::equal(wholes_[node.whole].axes(), axes);
    return (node.rank < 1 || axes[0] == node.axes[0]) && (node.rank < 2 || axes[1] == node.axes[1]);
  }
  // The cheap methods see more than the bytes.
  bool same_to_method(const Node& node, const Footprint& footprint) const;
  Id find_storage(const Storage& name) const;
  Box box_of(const Footprint& footprint) const;

  Method method_;
  size_t longest_chain_;
  HashedPool<Node> nodes_;
  HashedPool<StorageRecord> storages_;
  Pool<Footprint> wholes_;
  BoxForest forest_;
  std::array<uint32_t, 64> span_counts_{};  // nodes, by span_class
};

}  // namespace tensormap
