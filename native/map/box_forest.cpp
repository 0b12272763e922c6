#include "map/box_forest.h"

#include <algorithm>
#include <bit>
#include <cassert>

namespace tensormap {

void BoxForest::Page::set_box(size_t at, const Box& value) {
  box.set(at, value);
  for (size_t i = 0; i < 2; ++i) {
    pitches[i] = size == 1 || pitches[i] == value.pitch[i] ? value.pitch[i] : BoxRow::kMixed;
  }
}

size_t BoxForest::Page::position_of(Id id) const {
  const size_t at = std::find(child.begin(), child.begin() + size, id) - child.begin();
  assert(at < size);
  return at;
}

void BoxForest::Page::remove(size_t at) {
  --size;
  if (leaf) {
    box.set(at, box[size]);
    child[at] = child[size];
  } else {
    for (size_t i = at; i < size; ++i) box.set(i, box[i + 1]);
    std::copy_n(child.begin() + at + 1, size - at, child.begin() + at);
  }
}

void BoxForest::make_room_for(Id item) {
  const size_t left = pages_.planned() ? pages_.planned() - pages_.size() : SIZE_MAX;
  pages_.make_room(std::min(kMaxDepth, left));
  if (item >= leaf_of_.size()) leaf_of_.resize(item + 1);
}

// Each page on the way down may split, and the root then needs a parent.
bool BoxForest::can_insert(Id root) const {
  if (pages_.spare() >= kMaxDepth) return true;
  size_t needed = 1;
  for (Id id = root; id != kNoId; id = pages_[id].leaf ? kNoId : pages_[id].child[0]) ++needed;
  return pages_.spare() >= needed;
}

Id BoxForest::new_page(bool leaf, Id parent) {
  const Id id = pages_.acquire();
  Page& page = pages_[id];
  page.parent = parent;
  page.size = 0;
  page.leaf = leaf;
  page.low = {};
  return id;
}

void BoxForest::put(Id id, size_t at, const Slot& slot) {
  Page& page = pages_[id];
  assert(page.size < kFanout);
  for (size_t i = page.size++; i > at; --i) {
    page.box.set(i, page.box[i - 1]);
    page.child[i] = page.child[i - 1];
  }
  page.set_box(at, slot.box);
  page.child[at] = slot.child;
  (page.leaf ? leaf_of_[slot.child] : pages_[slot.child].parent) = id;
}

// Shares `slots` between two sibling pages, in order.
void BoxForest::deal(std::span<Slot> slots, size_t left_size, Id left, Id right) {
  const bool leaf = pages_[left].leaf;
  std::array<std::pair<Box::Key, const Slot*>, kFanout + kMinFill> order;
  for (size_t i = 0; i < slots.size(); ++i) {
    order[i] = {leaf ? slots[i].box.key() : pages_[slots[i].child].low, &slots[i]};
  }
  if (leaf) std::sort(order.begin(), order.begin() + slots.size());
  pages_[left].size = pages_[right].size = 0;
  for (size_t i = 0; i < slots.size(); ++i) {
    const Id page = i < left_size ? left : right;
    put(page, pages_[page].size, *order[i].second);
  }
  pages_[right].low = order[left_size].first;
}

// The boxes above `id` already hold the slot's.
void BoxForest::put_or_split(Id& root, Id id, size_t at, const Slot& slot) {
  Page& page = pages_[id];
  if (page.size < kFanout) return put(id, at, slot);

  std::array<Slot, kFanout + 1> slots;
  size_t rank = at;  // of the new slot, in key order
  for (size_t i = 0; i < kFanout; ++i) slots[i + (i >= at)] = {page.box[i], page.child[i]};
  slots[at] = slot;
  if (page.leaf) {
    const Box::Key key = slot.box.key();
    rank = std::ranges::count_if(slots, [&](const Slot& any) { return any.box.key() <= key; }) - 1;
  }
  // Loops insert in order, and never come back to fill the page that they leave behind.
  const size_t left_size = rank == kFanout ? slots.size() - kMinFill
                           : rank <= 1     ? kMinFill
                                           : slots.size() / 2;
  if (id == root) {
    root = new_page(false, kNoId);
    put(root, 0, {slot.box, id});
  }
  const Id right = new_page(page.leaf, page.parent);
  deal(slots, left_size, id, right);
  Page& parent = pages_[page.parent];
  const size_t position = parent.position_of(id);
  parent.set_box(position, page.bounding_box());
  put_or_split(root, page.parent, position + 1, {pages_[right].bounding_box(), right});
}

void BoxForest::insert(Id& root, Id item, const Box& box) noexcept {
  if (root == kNoId) root = new_page(true, kNoId);
  const Box::Key key = box.key();
  Id id = root;
  while (!pages_[id].leaf) {
    Page& page = pages_[id];
    const auto after = std::partition_point(page.child.begin() + 1, page.child.begin() + page.size,
                                            [&](Id child) { return pages_[child].low <= key; });
    const size_t at = after - page.child.begin() - 1;
    Box grown = page.box[at];
    grown.include(box);
    page.set_box(at, grown);
    id = page.child[at];
  }
  put_or_split(root, id, pages_[id].size, {box, item});
}

// Merges a page that has too few slots with a sibling, or evens the two out.
void BoxForest::refill(Id id) {
  Page& parent = pages_[pages_[id].parent];
  const size_t at = std::max<size_t>(parent.position_of(id), 1) - 1;
  const Id left_id = parent.child[at], right_id = parent.child[at + 1];
  Page &left = pages_[left_id], &right = pages_[right_id];
  if (left.size + right.size <= kFanout - kMinFill) {
    for (size_t i = 0; i < right.size; ++i) put(left_id, left.size, {right.box[i], right.child[i]});
    parent.remove(at + 1);
    pages_.release(right_id);
  } else {
    std::array<Slot, kFanout + kMinFill> slots;
    size_t count = 0;
    for (const Page* page : {&left, &right}) {
      for (size_t i = 0; i < page->size; ++i) slots[count++] = {page->box[i], page->child[i]};
    }
    deal({slots.data(), count}, count / 2, left_id, right_id);
    parent.set_box(at + 1, right.bounding_box());
  }
  parent.set_box(at, left.bounding_box());
}

void BoxForest::erase(Id& root, Id item) noexcept {
  Id id = leaf_of_[item];
  pages_[id].remove(pages_[id].position_of(item));
  while (id != root) {
    const Page& page = pages_[id];
    const Id parent = page.parent;
    if (page.size < kMinFill) {
      refill(id);
    } else {
      Page& above = pages_[parent];
      const size_t at = above.position_of(id);
      const Box box = page.bounding_box();
      if (above.box[at] == box) return;
      above.set_box(at, box);
    }
    id = parent;
  }
  const Page& top = pages_[root];
  if (top.size > (top.leaf ? 0 : 1)) return;
  root = top.leaf ? kNoId : top.child[0];
  pages_.release(id);
}

Id BoxForest::any_item(Id root) const {
  const Page& page = pages_[root];
  return page.leaf ? page.child[0] : any_item(page.child[0]);
}

bool BoxForest::search(Id root, BoxQuery& query, Table<Id>& found, size_t limit) const {
  const Page& page = pages_[root];
  const uint32_t hits = page.box.hits(query, page.size, page.pitches);
  if (page.leaf) {
    for (uint32_t left = hits; left; left &= left - 1) {
      found.push_back(page.child[std::countr_zero(left)]);
    }
    return found.size() <= limit;
  }
  // In a large tree each page is a cache miss, and these can all be under way at once.
  for (uint32_t left = hits; left; left &= left - 1) {
    pages_.prefetch(page.child[std::countr_zero(left)], sizeof(Page) - BoxRow::kRarelyRead);
  }
  for (uint32_t left = hits; left; left &= left - 1) {
    if (!search(page.child[std::countr_zero(left)], query, found, limit)) return false;
  }
  return true;
}

}  // namespace tensormap
