// The distinct footprints that a map knows, each once for reading and once for writing: found by
// value through a hash, or by place through their storage.
//
// A storage is found by a hash of its name alone, so all its views meet. It keeps its reads and its
// writes apart, so that a read never looks at other reads. Each side is a chain, newest first,
// while it is short, and a tree of boxes beyond that.
#pragma once

#include <vector>

#include "layout/overlap.h"
#include "map/box_forest.h"
#include "map/hashed_pool.h"

namespace tensormap {

// One footprint, read or written. It is packed, since there may be millions.
struct Node {
  uint64_t first, last, run;
  std::array<Axis, 2> axes;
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
  uint64_t newest;  // the head of its chain of entries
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

  size_t size() const { return nodes_.size(); }
  Id end() const { return nodes_.end(); }
  Node& operator[](Id id) { return nodes_[id]; }
  Footprint footprint_of(Id id) const;

  // The node that the method cannot tell from `footprint`, or kNoId.
  Id find(const Footprint& footprint, bool write) const {
    return nodes_.find(hash_of(footprint, write), [&](const Node& node) {
      return node.first == footprint.first && node.run == footprint.run && node.write == write &&
             storages_[node.storage].name == footprint.storage &&
             ((footprint.dense() && node.rank == 0 && method_ == Method::exact) ||
              has_shape_of(node, footprint));
    });
  }

  // Changes nothing if it throws.
  Id add(const Footprint& footprint, bool write);
  void remove(Id id) noexcept;

  // Fills `found` with every write, and with `reads_too` every read, that the method might say
  // overlaps `footprint`.
  void candidates(const Footprint& footprint, bool reads_too, std::vector<Id>& found) const;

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
  bool has_shape_of(const Node& node, const Footprint& footprint) const;
  Id find_storage(const Storage& name) const;
  Box box_of(const Footprint& footprint) const;

  Method method_;
  size_t longest_chain_;
  HashedPool<Node> nodes_;
  HashedPool<StorageRecord> storages_;
  Pool<Footprint> wholes_;
  BoxForest forest_;
};

}  // namespace tensormap
