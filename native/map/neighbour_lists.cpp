#include "map/neighbour_lists.h"

#include <algorithm>
#include <bit>

namespace tensormap {
namespace {

constexpr size_t kSlotsPerNode = 16;
constexpr size_t kSpareSlots = size_t{1} << 17;
constexpr size_t kMaxSlots = size_t{1} << 31;

}  // namespace

void NeighbourLists::fix_size(size_t nodes) {
  arena_.reserve(std::min(kSlotsPerNode * nodes, kMaxSlots));
  fixed_ = true;
}

// A list's room is its size rounded up to a power of two, or more.
bool NeighbourLists::allocate(size_t size, uint32_t& start) noexcept {
  const size_t end = arena_.size() + (size ? std::bit_ceil(size) : 0);
  if (end > arena_.capacity()) {
    const size_t limit = std::min(kSlotsPerNode * index_.size() + kSpareSlots, kMaxSlots);
    try {
      if (!fixed_ && end <= limit) arena_.reserve(std::min(end + end / 2, limit));
    } catch (const std::bad_alloc&) {
      // Handled below, like any other full arena.
    }
    if (end > arena_.capacity()) {
      forget_all();
      return false;
    }
  }
  start = arena_.size();
  arena_.resize(end);
  return true;
}

void NeighbourLists::set(Node& node, std::span<const Neighbour> list) noexcept {
  uint32_t start;
  if (!allocate(list.size(), start)) return;
  std::ranges::copy(list, arena_.begin() + start);
  node.neighbours = {epoch_, start, static_cast<uint32_t>(list.size())};
}

void NeighbourLists::append(Node& node, Neighbour neighbour) noexcept {
  if (!known(node)) return;
  auto& list = node.neighbours;
  if (list.size == 0 || std::has_single_bit(list.size)) {
    uint32_t start;
    if (!allocate(list.size + 1, start)) return;
    std::copy_n(arena_.begin() + list.start, list.size, arena_.begin() + start);
    list.start = start;
  }
  arena_[list.start + list.size++] = neighbour;
}

void NeighbourLists::forget_all() noexcept {
  arena_.clear();
  if (++epoch_ != 0) return;
  for (Id id = 0; id < index_.end(); ++id) forget(index_[id]);
  epoch_ = 1;
}

}  // namespace tensormap
