#include "scheduler/packed_accesses.h"

#include <algorithm>
#include <array>
#include <new>

namespace tensormap {
namespace {

// An access is a header, `first` and `run`, then the storage's base and part unless both are 0, and
// then the stride and reach of each axis.
enum Flag : uint64_t { kWrite = 1, kConstant = 2, kRunIsItem = 4, kNamed = 8 };
constexpr int kKindShift = 8, kRankShift = 16;

bool is_named(const Storage& storage) { return (storage.base | storage.part) != 0; }

size_t words_of(const Footprint& footprint) {
  return 3 + 2 * is_named(footprint.storage) + 2 * footprint.axes().size();
}

}  // namespace

void PackedAccesses::append(std::span<const Access> accesses) {
  size_t needed = size_;
  for (const Access& access : accesses) needed += words_of(access.footprint);
  if (needed > capacity_) {
    if (needed > UINT32_MAX / 2) throw std::bad_alloc();
    const size_t capacity = std::max<size_t>(needed, 2 * size_);
    std::unique_ptr<uint64_t[]> words(new uint64_t[capacity]);
    std::copy_n(words_.get(), size_, words.get());
    words_ = std::move(words);
    capacity_ = capacity;
  }
  uint64_t* at = words_.get() + size_;
  for (const Access& access : accesses) {
    const Footprint& footprint = access.footprint;
    if (footprint.empty()) continue;
    const auto axes = footprint.axes();
    const bool named = is_named(footprint.storage);
    *at++ = access.write * kWrite | access.constant * kConstant |
            footprint.run_is_item * kRunIsItem | named * kNamed |
            static_cast<uint64_t>(footprint.storage.kind) << kKindShift | axes.size() << kRankShift;
    *at++ = footprint.first;
    *at++ = footprint.run;
    if (named) {
      *at++ = footprint.storage.base;
      *at++ = footprint.storage.part;
    }
    for (const Axis& axis : axes) {
      *at++ = axis.stride;
      *at++ = axis.reach;
    }
  }
  size_ = at - words_.get();
}

void PackedAccesses::unpack(std::vector<Access>& accesses) const {
  accesses.clear();
  for (const uint64_t *at = words_.get(), *end = at + size_; at < end;) {
    Access& access = accesses.emplace_back();
    Footprint& footprint = access.footprint;
    const uint64_t header = *at++;
    access.write = header & kWrite;
    access.constant = header & kConstant;
    footprint.run_is_item = header & kRunIsItem;
    footprint.storage.kind = static_cast<Storage::Kind>(header >> kKindShift & 0xff);
    footprint.first = *at++;
    footprint.run = *at++;
    footprint.last = footprint.first + footprint.run - 1;
    if (header & kNamed) {
      footprint.storage.base = *at++;
      footprint.storage.part = *at++;
    }
    std::array<Axis, kMaxAxes> axes;
    const size_t rank = header >> kRankShift;
    for (size_t i = 0; i < rank; ++i, at += 2) {
      axes[i] = {at[0], at[1]};
      footprint.last += axes[i].reach;
    }
    footprint.set_axes({axes.data(), rank});
  }
}

}  // namespace tensormap
