#include "kernels/tile_runner.h"

#include <atomic>
#include <cstring>
#include <memory>
#include <new>
#include <utility>

#include "kernels/float_mode.h"
#include "kernels/sums.h"
#include "platform/pages.h"

namespace tensormap::kernels {
namespace {

constexpr size_t kLine = 64;
// Outputs this large would leave the cache before anyone read them.
constexpr int64_t kStreamingBytes = 16 << 20;
// Smaller inputs are likely to be in the last-level cache, where prefetching them only costs time.
constexpr int64_t kPrefetchedBytes = 8 << 20, kAhead = 2048;

// About how long a row is made from short ones.
constexpr int64_t kPeriodicColumns = 512;

size_t whole_lines(size_t bytes) { return (bytes + kLine - 1) / kLine * kLine; }

// The tiles that one thread starts with. They are neighbours, so that threads seldom fault the same
// page and meet the same data on the next call. A thread that runs out takes from the others.
struct Share {
  std::atomic<int64_t> next;
  int64_t end;
};

class TileRunner {
 public:
  TileRunner(const DivGrad& call, const TypedLoops& loops)
      : call_(call),
        loops_(loops),
        nest_(call),
        sums_{{nest_, call, loops, 0}, {nest_, call, loops, 1}},
        item_(item_size(call.dtype)),
        // An odd number of lines, so that the rows of a buffer spread over the cache.
        buffer_pitch_(whole_lines(nest_.block_columns * item_) | kLine) {
    for (int g : {0, 1}) {
      sums_offset_[g] = reserve(bytes_for_sums(nest_.gradients[g].slots, call.dtype));
      write_[g] = call.accumulate ? Write::add : streams(g) ? Write::stream : Write::store;
    }
    for (int role = 0; role < kRoles; ++role) {
      buffer_offset_[role] = reserve(nest_.staged[role] ? nest_.block_rows * buffer_pitch_ : 0);
    }
    if (nest_.short_rows == ShortRows::periodic) {
      const int64_t length = nest_.axes[1].extent;
      repeats_ = kMaxLanes * std::max<int64_t>(kPeriodicColumns / kMaxLanes / length, 1);
      buffer_offset_[kX1 + nest_.smaller] = reserve(repeats_ * length * item_);
      buffer_offset_[kDx1 + nest_.smaller] = reserve(bytes_for_sums(repeats_ * length, call.dtype));
    }
  }

  void run(Team& team) {
    threads_ =
        nest_.tiles == 1 ? 1 : std::min<int64_t>(team.threads_for(nest_.elements), nest_.tiles);
    alignas(kLine) char on_stack[4096];
    std::unique_ptr<char[]> on_heap;
    scratch_ = on_stack;
    if (const size_t bytes = threads_ * scratch_bytes_; bytes > sizeof on_stack) {
      on_heap.reset(new char[bytes + kLine]);
      scratch_ = on_heap.get() + -reinterpret_cast<uintptr_t>(on_heap.get()) % kLine;
    }
    if (threads_ == 1) {
      const DefaultFloatMode mode;
      for (int64_t index = 0; index < nest_.tiles; ++index) run_tile(index, scratch_);
      return;
    }
    for (int rank = 0; rank < threads_; ++rank) {
      new (scratch_of(rank))
          Share{nest_.tiles * rank / threads_, nest_.tiles * (rank + 1) / threads_};
    }
    team.run(threads_,
             {[](void* runner, int rank) noexcept { static_cast<TileRunner*>(runner)->work(rank); },
              this});
  }

 private:
  size_t reserve(size_t bytes) {
    return std::exchange(scratch_bytes_, scratch_bytes_ + whole_lines(bytes));
  }

  char* scratch_of(int rank) const { return scratch_ + rank * scratch_bytes_; }

  bool streams(int g) const {
    const int role = kDx1 + g;
    if (!call_.needs[g] || nest_.gradients[g].sink != Sink::store) return false;
    if (nest_.elements * item_ < kStreamingBytes) return false;
    // In place the line was just read, and the system zeroes a new page: both are then cached.
    char* const data = call_.operands[role].data;
    for (int input : {kDy, kX1, kX2}) {
      if (call_.touches(input) && call_.operands[input].data == data) return false;
    }
    auto bits = reinterpret_cast<uintptr_t>(data);
    const bool end_to_end = nest_.short_rows != ShortRows::none;
    for (int i = end_to_end ? 2 : 1; i < nest_.ndim; ++i) bits |= nest_.axes[i].strides[role];
    const bool long_runs = !nest_.staged[role] && nest_.block_columns * item_ >= 1024;
    return bits % 16 == 0 && (long_runs || end_to_end) && platform::is_resident(data);
  }

  void work(int rank) {
    const DefaultFloatMode mode;
    for (int i = 0; i < threads_; ++i) {
      Share& share = *std::launder(reinterpret_cast<Share*>(scratch_of((rank + i) % threads_)));
      for (int64_t index;
           (index = share.next.fetch_add(1, std::memory_order_relaxed)) < share.end;) {
        run_tile(index, scratch_of(rank));
      }
    }
  }

  void run_tile(int64_t index, char* scratch) {
    const Tile tile(nest_, call_, index);
    Sums sums[2];
    for (int g : {0, 1}) {
      sums[g] = zeroed_sums(scratch + sums_offset_[g], nest_.gradients[g].slots, call_.dtype);
    }
    const auto skip_none = [](const Axis&) { return false; };
    // Columns outermost, so that a staged block finds its neighbours' cache lines still there.
    const int64_t step = nest_.block_columns;
    for (int64_t column = 0; column < tile.extents[0]; column += step) {
      const int64_t columns = std::min(step, tile.extents[0] - column);
      Position corner = tile.origin;
      corner.advance(nest_.axes[0], column);
      walk(nest_, tile, 2, nest_.ndim, corner, skip_none, [&](Position at) {
        if (nest_.short_rows == ShortRows::groups) return run_groups(at, columns);
        if (nest_.short_rows == ShortRows::periodic)
          return run_periodic(at, columns, sums, scratch);
        run_rows(at, tile.extents[1], columns, sums, scratch);
      });
    }
    for (int g : {0, 1}) sums_[g].finish(sums[g], tile);
  }

  void run_groups(Position at, int64_t count) {
    const int64_t length = nest_.axes[1].extent, rest = count % kMaxLanes;
    const auto loop = loops_.groups[nest_.smaller][length - 2];
    Sums unused[2] = {};
    loop(block_at(at, length, count - rest, unused,
                  [&](int role) { return Rows{at.data[role], 0}; }));
    if (rest == 0) return;

    // The last groups are padded to whole vectors, with a byte that makes a plain number in any
    // type.
    at.advance(nest_.axes[0], count - rest);
    alignas(kLine) char padded[kRoles][kMaxLanes * kLongestGroup * sizeof(double)];
    const auto bytes = [&](int role) { return rest * nest_.axes[0].strides[role]; };
    loop(block_at(at, length, kMaxLanes, unused, [&](int role) {
      std::memset(padded[role], 0x3f, kMaxLanes * length * item_);
      if (call_.touches(role)) std::memcpy(padded[role], at.data[role], bytes(role));
      return Rows{padded[role], 0};
    }));
    for (int role : {kDx1, kDx2}) {
      if (call_.touches(role)) std::memcpy(at.data[role], padded[role], bytes(role));
    }
  }

  void run_periodic(Position at, int64_t count, Sums* sums, char* scratch) {
    const Axis &along = nest_.axes[0], &across = nest_.axes[1];
    const int g = nest_.smaller, input = kX1 + g;
    const int64_t repeats = std::min(repeats_, count), columns = repeats * across.extent;
    char* const repeated = scratch + buffer_offset_[input];
    if (call_.touches(input)) {
      loops_.copy({repeated, across.extent * item_, item_},
                  {at.data[input], 0, across.strides[input]}, repeats, across.extent);
    }
    Sums by_column =
        zeroed_sums(scratch + buffer_offset_[kDx1 + g], call_.needs[g] ? columns : 0, call_.dtype);
    const auto run = [&](int64_t rows, int64_t width) {
      Block block = block_at(at, rows, width, sums, [&](int role) {
        return Rows{role == input ? repeated : at.data[role], repeats * along.strides[role]};
      });
      (g == 0 ? block.dx1 : block.dx2) = {call_.needs[g], {}, Write::store, &by_column, 0, 0};
      constexpr int kStore = static_cast<int>(Sink::store),
                    kColumns = static_cast<int>(Sink::columns);
      loops_.block[g == 0 ? kColumns : kStore][g == 0 ? kStore : kColumns](block);
    };
    run(count / repeats, columns);
    if (const int64_t rest = count % repeats) {
      at.advance(along, count - rest);
      run(1, rest * across.extent);
    }
    if (call_.needs[g])
      fold_sums(by_column, sums[g], at.slot[g], across.slot_stride[g], across.extent);
  }

  void run_rows(Position at, int64_t rows, int64_t columns, Sums* sums, char* scratch) {
    for (int64_t row = 0; row < rows; row += nest_.block_rows) {
      if (row) at.advance(nest_.axes[1], nest_.block_rows);
      run_block(at, std::min(nest_.block_rows, rows - row), columns, sums, scratch);
    }
  }

  template <class RowsOf>
  Block block_at(const Position& at, int64_t rows, int64_t columns, Sums* sums,
                 RowsOf rows_of) const {
    const auto target = [&](int g) {
      const int64_t slot_pitch = nest_.axes[1].slot_stride[g];
      return Target{call_.needs[g], rows_of(kDx1 + g), write_[g], &sums[g], at.slot[g], slot_pitch};
    };
    return {rows,         columns,
            rows_of(kDy), rows_of(kX1),
            rows_of(kX2), target(0),
            target(1),    nest_.elements * item_ < kPrefetchedBytes ? 0 : kAhead};
  }

  void run_block(const Position& at, int64_t rows, int64_t columns, Sums* sums, char* scratch) {
    const Axis &along = nest_.axes[0], &across = nest_.axes[1];
    const auto array = [&](int role) {
      return Grid{at.data[role], across.strides[role], along.strides[role]};
    };
    const auto buffer = [&](int role) {
      return Grid{scratch + buffer_offset_[role], buffer_pitch_, item_};
    };
    const auto rows_of = [&](int role) -> Rows {
      if (!nest_.staged[role]) return {at.data[role], across.strides[role]};
      const bool repeats = across.strides[role] == 0;
      if (role < kDx1 || call_.accumulate) {
        loops_.copy(buffer(role), array(role), repeats ? 1 : rows, columns);
      }
      return {buffer(role).data, repeats ? 0 : buffer_pitch_};
    };
    Block block = block_at(at, rows, columns, sums, rows_of);
    const auto keep_cached = [&](int role, Target& target) {  // a buffer is read again at once
      if (nest_.staged[role] && target.write == Write::stream) target.write = Write::store;
    };
    keep_cached(kDx1, block.dx1);
    keep_cached(kDx2, block.dx2);
    const auto sink = [&](int g) { return static_cast<int>(nest_.gradients[g].sink); };
    loops_.block[sink(0)][sink(1)](block);
    for (int role : {kDx1, kDx2}) {
      if (nest_.staged[role]) loops_.copy(array(role), buffer(role), rows, columns);
    }
  }

  const DivGrad& call_;
  const TypedLoops& loops_;
  const LoopNest nest_;
  GradientSums sums_[2];
  const int64_t item_, buffer_pitch_;
  Write write_[2];
  int64_t repeats_ = 0;  // periodic rows that are taken as one
  int threads_ = 1;
  // Each thread's scratch is its Share, its sums, then its buffers.
  char* scratch_ = nullptr;
  size_t scratch_bytes_ = kLine, sums_offset_[2], buffer_offset_[kRoles];
};

// Planning takes longer than a small call's arithmetic, and dense arrays of one shape need none.
bool run_as_one_row(const DivGrad& call, const TypedLoops& loops) {
  const auto& operands = call.operands;
  const int64_t size = operands[kDy].size();
  if (size > kSmallestTile) return false;
  for (int role = 0; role < kRoles; ++role) {
    // The call is checked, so an input as large as dy is broadcast along no axis.
    if (role < kDx1 && operands[role].size() != size) return false;
    if (call.touches(role) && !operands[role].is_dense(item_size(call.dtype))) return false;
  }
  const auto row = [&](int role) { return Rows{operands[role].data, 0}; };
  const auto target = [&](int role) {
    const Write write = call.accumulate ? Write::add : Write::store;
    return Target{call.touches(role), row(role), write, nullptr, 0, 0};
  };
  const DefaultFloatMode mode;
  constexpr int kStore = static_cast<int>(Sink::store);
  loops.block[kStore][kStore]({1, size, row(kDy), row(kX1), row(kX2), target(kDx1), target(kDx2)});
  return true;
}

}  // namespace

void run_tiles(const DivGrad& call, const TypedLoops& loops, Team& team) {
  if (!run_as_one_row(call, loops)) TileRunner(call, loops).run(team);
}

}  // namespace tensormap::kernels
