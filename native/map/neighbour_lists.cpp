#include "map/neighbour_lists.h"

#include <algorithm>
#include <bit>

namespace tensormap {
namespace {

constexpr size_t kSlotsPerNode = 16;
constexpr size_t kSpareSlots = size_t{1} << 17;
constexpr size_t kMaxSlots = size_t{1} << 31;

}  // namespace

NeighbourLists::~NeighbourLists() {
  if (!fixed_ && !slots_.empty()) arena_.deallocate(slots_.data(), slots_.size_bytes());
}

void NeighbourLists::yield_to_arena() noexcept {
  if (!fixed_) return;
  const auto unused = arena_.unused();
  slots_ = {reinterpret_cast<Neighbour*>(unused.data()),
            std::min(unused.size() / sizeof(Neighbour), kMaxSlots)};
  if (used_ > slots_.size()) forget_all();
}

void NeighbourLists::try_to_grow(size_t needed) noexcept {
  const size_t limit = std::min(kSlotsPerNode * index_.size() + kSpareSlots, kMaxSlots);
  if (fixed_ || needed > limit) return;
  const size_t count = std::min(needed + needed / 2, limit);
  try {
    auto* larger = static_cast<Neighbour*>(arena_.allocate(count * sizeof(Neighbour)));
    std::copy_n(slots_.data(), used_, larger);
    if (!slots_.empty()) arena_.deallocate(slots_.data(), slots_.size_bytes());
    slots_ = {larger, count};
  } catch (const std::bad_alloc&) {
    // The caller treats it like any other lack of room.
  }
}

// A list's room is its size rounded up to a power of two, or more.
bool NeighbourLists::allocate(size_t size, uint32_t& start) noexcept {
  const size_t end = used_ + (size ? std::bit_ceil(size) : 0);
  if (end > slots_.size()) try_to_grow(end);
  if (end > slots_.size()) {
    forget_all();
    return false;
  }
  start = std::exchange(used_, end);
  return true;
}

void NeighbourLists::set(Node& node, std::span<const Neighbour> list) noexcept {
  uint32_t start;
  if (!allocate(list.size(), start)) return;
  std::ranges::copy(list, slots_.begin() + start);
  node.neighbours = {epoch_, start, static_cast<uint32_t>(list.size())};
}

void NeighbourLists::append(Node& node, Neighbour neighbour) noexcept {
  if (!known(node)) return;
  auto& list = node.neighbours;
  if (list.size == 0 || std::has_single_bit(list.size)) {
    uint32_t start;
    if (!allocate(list.size + 1, start)) return;
    std::copy_n(slots_.begin() + list.start, list.size, slots_.begin() + start);
    list.start = start;
  }
  slots_[list.start + list.size++] = neighbour;
}

void NeighbourLists::forget_all() noexcept {
  used_ = 0;
  if (++epoch_ != 0) return;
  for (Id id = 0; id < index_.end(); ++id) forget(index_[id]);
  epoch_ = 1;
}

}  // namespace tensormap
