// B-trees of boxes, which share one pool of pages.
//
// Items are ordered by Box::key(), and each slot of an inner page holds the union of the boxes
// below it, as in an R-tree. A search descends wherever the query meets a box, so it is right
// whatever the order, and fast because the order keeps unions small: tiles of one matrix fall into
// bands, and within a band into columns, while unrelated arrays simply lie in order of address.
//
// Every page but a root holds at least kMinFill slots, which bounds the memory.
#pragma once

#include <array>

#include "map/box_row.h"
#include "map/pool.h"

namespace tensormap {

class BoxForest {
 public:
  static constexpr size_t kMinFill = 4;
  static constexpr size_t kPageBytes = 896;

  // With a number of `pages`, it has no more than those, for items below `items`.
  BoxForest(Arena& arena, size_t pages, size_t items) : pages_(arena, pages), leaf_of_(arena) {
    leaf_of_.reserve(items);
  }
  static size_t bytes_for(size_t pages, size_t items) {
    return Pages::bytes_for(pages) + table_bytes<Id>(items);
  }

  // Allocates for a few calls of insert() with items up to this one, if it may.
  void make_room_for(Id item);
  bool can_insert(Id root) const;

  // `root` is kNoId for an empty tree.
  void insert(Id& root, Id item, const Box& box) noexcept;
  void erase(Id& root, Id item) noexcept;

  // Any one item of a tree that is not empty.
  Id any_item(Id root) const;

  // Appends the items whose boxes meet the query. Gives up, returning false, once `found` holds
  // more than `limit`.
  bool search(Id root, BoxQuery& query, Table<Id>& found, size_t limit) const;

 private:
  static constexpr size_t kFanout = BoxRow::kSize;
  static constexpr size_t kMaxDepth = 16;

  struct Slot {
    Box box;
    Id child;
  };

  struct Page {
    Id parent;
    uint16_t size;
    bool leaf;     // its children are items, in no order; else pages, in order of `low`
    Box::Key low;  // keys from this one up belong here or further right
    BoxRow::Pitches pitches;
    alignas(64) std::array<Id, kFanout> child;
    BoxRow box;

    void set_box(size_t at, const Box& value);
    Box bounding_box() const { return box.bounding_box(size, pitches); }
    size_t position_of(Id id) const;
    void remove(size_t at);
  };
  static_assert(sizeof(Page) == kPageBytes);
  using Pages = Pool<Page, &Page::parent>;

  Id new_page(bool leaf, Id parent);
  void put(Id page, size_t at, const Slot& slot);
  void put_or_split(Id& root, Id page, size_t at, const Slot& slot);
  void deal(std::span<Slot> slots, size_t left_size, Id left, Id right);
  void refill(Id page);

  Pages pages_;
  Table<Id> leaf_of_;  // by item
};

}  // namespace tensormap
