// The set of bytes that a strided view touches, in a normal form:
//
//   { first + r + sum of stride[i] * x[i]  :  0 <= r < run,  0 <= x[i] * stride[i] <= reach[i] }
//
// Negative strides are flipped, axes of one element or zero stride dropped, the rest sorted by
// stride, and axes that leave no gap folded into the run or into a smaller axis. So a view, its
// transpose, its reverse and its reshapes have one footprint. Every byte lies in [0, 2^63), which
// lets the lengths of two footprints be added in 64 unsigned bits.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "layout/history.h"

namespace tensormap {

inline constexpr size_t kMaxAxes = 64;

// Bytes of different storages are never the same bytes.
struct Storage {
  enum class Kind : uint8_t {
    host,     // this process's address space
    device,   // base: DLPack's device type, part: the device's index
    file,     // base: the inode, part: its device
    logical,  // base and part: a unique number
    region,   // base and part: the user's base and tile
    object,   // base: the address of something that is tracked by identity
  };
  Kind kind = Kind::host;
  uint64_t base = 0;
  uint64_t part = 0;

  bool operator==(const Storage&) const = default;
};

// A view as its owner describes it, in bytes. It borrows its shape and strides.
struct Strided {
  Storage storage;
  int64_t offset = 0;  // of element (0, ..., 0)
  int64_t itemsize = 0;
  size_t ndim = 0;
  const int64_t* shape = nullptr;
  const int64_t* strides = nullptr;  // null: dense, in C order
};

// The strides of `view`: its own, or dense ones written to `room`.
const int64_t* strides_of(const Strided& view, std::array<int64_t, kMaxAxes>& room);

// The multiples of `stride` from 0 to `reach`.
struct Axis {
  uint64_t stride;
  uint64_t reach;

  bool operator==(const Axis&) const = default;

  // Whether adding `outer`, of no smaller stride, gives every multiple of this stride again.
  bool absorbs(const Axis& outer) const {
    return outer.stride - stride <= reach &&
           (outer.stride == stride || outer.stride - stride == reach || outer.stride % stride == 0);
  }
};

class Footprint {
  // What does not fit inside.
  struct Extra {
    std::span<const Axis> axes;  // when there are more than kInlineAxes
    History history;
  };

 public:
  static constexpr size_t kInlineAxes = 4;

  // Further axes and a history go on the heap, or into a room, if one is given. It must outlive
  // the footprint and its copies, and serves one footprint at a time.
  struct Room : Extra {
    Room() {}  // leaves the arrays untouched
    std::array<Axis, kMaxAxes> axis_slots;
    std::array<Step, kMaxSteps> step_slots;
  };

  Footprint() {}  // empty; if defaulted, `{}` would clear the padding too, by a slow instruction

  // Throws std::invalid_argument for a negative size or a byte before the storage's start, and
  // std::overflow_error for a byte past 2^63.
  [[gnu::always_inline]] explicit Footprint(const Strided& view, Room* room = nullptr)
      : storage{view.storage.kind, view.storage.base, view.storage.part} {
    if (!take_range(view)) normalise(view, room);
  }

  // Bytes [offset, offset + size).
  Footprint(const Storage& where, int64_t offset, int64_t size)
      : Footprint(Strided{where, offset, size}) {}

  bool empty() const { return run == 0; }
  bool dense() const { return rank_ == 0; }

  // By ascending stride. Each stride exceeds the run.
  std::span<const Axis> axes() const {
    return {rank_ <= kInlineAxes ? inline_axes_.data() : extra_->axes.data(), rank_};
  }
  void set_axes(std::span<const Axis> axes, Room* room = nullptr) {
    rank_ = axes.size();
    if (axes.size() > kInlineAxes) return set_extra({axes, history()}, room);
    // A fixed bound keeps this from becoming a call to memcpy.
    for (size_t i = 0; i < kInlineAxes; ++i) {
      if (i < axes.size()) inline_axes_[i] = axes[i];
    }
  }

  // An empty one stands for one view step with the footprint's own bounds.
  History history() const { return extra_ ? extra_->history : History(); }
  // The steps are those that make_step() gave for this footprint.
  void set_history(History history, Room* room = nullptr) {
    set_extra({rank_ > kInlineAxes ? axes() : std::span<const Axis>(), history}, room);
  }
  // The bounds of the history's first step.
  std::pair<uint64_t, uint64_t> root_bounds() const {
    if (history().empty()) return {first, last};
    return {history().front().first, history().front().last};
  }

  // Equal footprints have the same bytes. The history and `run_is_item` take no part.
  bool operator==(const Footprint& other) const;
  uint64_t hash() const {
    uint64_t sum = first + 0x9e3779b97f4a7c15 * last + 0x165667b19e3779f9 * storage.base +
                   0xd6e8feb86659fd93 * storage.part;
    for (const Axis& axis : axes()) sum = sum * 0x2545f4914f6cdd1d + axis.stride + (run << 32);
    return mix(sum);
  }

  // Spreads every bit of `value` over the whole word.
  static uint64_t mix(uint64_t value) {
    const auto product = static_cast<unsigned __int128>(value) * 0xc4ceb9fe1a85ec53;
    return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
  }

  Storage storage;
  uint64_t first = 0;
  uint64_t last = 0;  // inclusive
  uint64_t run = 0;
  bool run_is_item = true;  // no axis was folded into the run; the "gcd" method needs to know

 private:
  // The commonest view, without a call: a valid, dense one of at most one axis.
  bool take_range(const Strided& view) {
    if (view.ndim > 1 || (view.ndim && view.strides && view.strides[0] != view.itemsize)) {
      return false;
    }
    const int64_t count = view.ndim ? view.shape[0] : 1;
    int64_t size, end;
    if (count <= 0 || view.itemsize <= 0 || view.offset < 0 ||
        __builtin_mul_overflow(count, view.itemsize, &size) ||
        __builtin_add_overflow(view.offset, size, &end)) {
      return false;
    }
    first = view.offset;
    last = end - 1;
    run = size;
    run_is_item = count == 1;
    return true;
  }
  void normalise(const Strided& view, Room* room);
  void set_extra(Extra extra, Room* room);

  uint32_t rank_ = 0;
  std::array<Axis, kInlineAxes> inline_axes_{};
  std::shared_ptr<const Extra> extra_;
};

}  // namespace tensormap

template <>
struct std::hash<tensormap::Footprint> {
  size_t operator()(const tensormap::Footprint& footprint) const { return footprint.hash(); }
};
