#include "map/budget.h"

#include <algorithm>
#include <bit>
#include <stdexcept>
#include <string>

#include "map/tensor_map.h"

namespace tensormap {
namespace {

constexpr size_t kBytesPerEntry = 512;
constexpr size_t kSmall = 1024;  // below this, a map may take more for each entry

// What the mean node has room for: 8 axes, or for "hbb" 4 axes and 8 steps.
constexpr size_t kCellsPerNode = 8 - Node::kAxes, kCellsPerHbbNode = 4 - Node::kAxes + 8;

}  // namespace

Budget Budget::of(size_t capacity, Method method) {
  if (capacity < 1 || capacity > kMaxCapacity) {
    throw std::invalid_argument("capacity must be from 1 to " + std::to_string(kMaxCapacity) +
                                ", not " + std::to_string(capacity));
  }
  Budget budget{capacity};
  // Live entries hold at most `capacity` nodes. The rest are for the new views of one call.
  const size_t least = std::max(capacity, kSmall);
  budget.nodes = std::min(2 * capacity + 16, least + least / 32);
  const size_t cells = method == Method::hbb ? kCellsPerHbbNode : kCellsPerNode;
  budget.blocks = CellChains::blocks_for(cells * budget.nodes + kMaxAxes + kMaxSteps);
  // With an eighth free, a compaction costs each new entry 8 moves at most.
  budget.ring_slots = std::bit_ceil(capacity + capacity / 8 + 16);

  const auto needed = [&] {
    return kHeaderBytes + 2 * Arena::kAlignment + TensorMap::bytes_for(budget);
  };
  const size_t roomy = needed() + BoxForest::kPageBytes * (budget.nodes / 6 + 24);
  budget.bytes =
      capacity < kSmall ? std::min(roomy, kBytesPerEntry * kSmall) : kBytesPerEntry * capacity;
  const size_t most_pages = (budget.bytes - needed()) / (BoxForest::kPageBytes + 2);
  for (budget.pages = most_pages; needed() > budget.bytes;) --budget.pages;
  return budget;
}

}  // namespace tensormap
