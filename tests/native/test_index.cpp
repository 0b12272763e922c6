// The index must offer every footprint that overlaps, through any history of adding and removing.
#include "capi/view.h"
#include "map/footprint_index.h"
#include "view_model.h"

using namespace tensormap;

namespace {

struct Item {
  Id id;
  Footprint footprint;
  bool write;
};

// Grows to `peak` items and shrinks to none, so that pages split, merge and even out at each level.
template <class MakeView>
void misses_nothing(size_t peak, Random& random, MakeView&& make_view) {
  // Half of the time with far too few pages, so that a side is both a tree and a chain.
  const Budget budget =
      random.below(2) ? Budget{} : Budget{.nodes = peak + 1, .pages = peak / 30 + 1};
  Arena arena;
  Footprint::Room room;
  FootprintIndex index(arena, budget, Method::exact, TensorMap::kLongestChain);
  std::vector<Item> items;
  Table<Id> found(arena);
  for (bool growing = true; growing || !items.empty(); growing &= items.size() < peak) {
    const Footprint footprint = footprint_of(make_view().c());
    if (footprint.empty()) continue;
    if (random.below(1 + peak / 100) == 0) {
      CHECK(index.candidates(footprint, true, found));
      std::ranges::sort(found);
      for (const Item& item : items) {
        if (overlaps(item.footprint, footprint)) CHECK(std::ranges::binary_search(found, item.id));
      }
      for (const Id id : found) CHECK(index[id].storage != kNoId);
    }
    if (items.empty() || (random.below(5) > 0) == growing) {
      const bool write = random.below(8);
      if (index.find(footprint, write) != kNoId) continue;
      items.push_back({index.add(footprint, write), footprint, write});
    } else {
      std::swap(items[random.below(items.size())], items.back());
      const Item& item = items.back();
      CHECK(index.find(item.footprint, item.write) == item.id);
      CHECK(index.footprint_of(item.id, room) == item.footprint);
      CHECK(index.footprint_of(item.id, room).last == item.footprint.last);
      index.remove(item.id);
      items.pop_back();
    }
  }
  CHECK(index.size() == 0);
}

// Columns one byte wide, so that an arc that is short by the least amount loses one.
void a_union_meets_each_of_its_members(Random& random) {
  for (int i = 0; i < 3000; ++i) {
    const int64_t pitch = 3 + random.below(int64_t{2} << random.below(56));
    std::vector<Footprint> columns(2 + random.below(3));
    for (Footprint& column : columns) {
      column = footprint_of(View{1, random.below(3 * pitch), 1, {2}, {pitch}}.c());
    }
    Box all = Box::of(columns[0]);
    for (const Footprint& column : columns) all.include(Box::of(column));
    BoxRow row{};
    row.set(0, all);
    for (const Footprint& column : columns) {
      BoxQuery query(column, column.first, column.last);
      CHECK(row.hits(query, 1, all.pitch) == 1);
    }
  }
}

}  // namespace

int main() {
  Random random(1);
  a_union_meets_each_of_its_members(random);
  // Pitches past 2^30 lose their low bits in a box.
  for (const int64_t unit : {int64_t{1}, (int64_t{1} << 33) + 1}) {
    for (const size_t peak : {12, 300, 4000}) {
      misses_nothing(peak, random, [&] { return any_slice(random, unit); });
      misses_nothing(peak, random, [&] { return any_view(random, unit, 3); });
      // One pitch, as when pages test all their arcs at once; some blocks wrap round the row's end.
      misses_nothing(peak, random, [&] {
        const int64_t row = random.below(40), column = random.below(50);
        return View{1,
                    (row * 50 + column) * unit - (column > 0) * random.below(2),
                    (1 + random.below(6)) * unit,
                    {2 + random.below(4)},
                    {50 * unit}};
      });
    }
  }
}
