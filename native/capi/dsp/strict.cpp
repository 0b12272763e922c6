#include "capi/dsp/strict.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

#include "capi/dsp/chip.h"
#include "capi/guard.h"
#include "layout/tuple_text.h"

namespace tensormap::capi {
namespace {

using namespace kernels;

struct Buffer {
  const char* name;
  const void* data;
  size_t bytes;

  uintptr_t begin() const { return reinterpret_cast<uintptr_t>(data); }
  bool overlaps(const Buffer& other) const {
    return std::max(begin(), other.begin()) <
           std::min(begin() + bytes, other.begin() + other.bytes);
  }
};

constexpr size_t kScratch = 9;

// Everything that the call points to, with the scratch first.
std::vector<Buffer> buffers_of(const KernelCall& call) {
  const Parameter& p = *call.params;
  const size_t item = item_size(call.dtype), tile = p.dy_size * item, shape = p.ndims * sizeof(int);
  std::vector<Buffer> all{{"tile_data0", p.tile_data0, tile},
                          {"tile_data1", p.tile_data1, tile},
                          {"tile_data2", p.tile_data2, tile},
                          {"large_strides", p.large_strides, shape},
                          {"small_strides", p.small_strides, shape},
                          {"out_strides", p.out_strides, shape},
                          {"large_multiples", p.large_multiples, shape},
                          {"small_multiples", p.small_multiples, shape},
                          {"indices", p.indices, shape},
                          {"large_shape", p.large_shape, shape},
                          {"small_shape", p.small_shape, shape},
                          {"out_shape", p.out_shape, shape},
                          {"x1_shape", p.x1_shape, shape},
                          {"x2_shape", p.x2_shape, shape},
                          {"params", &p, sizeof p}};
  const long long sizes[kRoles] = {p.dy_size, p.x1_size, p.x2_size, p.x1_size, p.x2_size};
  for (int role = 0; role < kRoles; ++role) {
    all.push_back({kArrayNames[role], call.arrays[role], static_cast<size_t>(sizes[role]) * item});
  }
  return all;
}

[[noreturn]] void refuse(const char* name, const std::string& fault) {
  throw std::invalid_argument(name + fault);
}

}  // namespace

void check_types_and_pointers(const KernelCall& call) {
  constexpr int kRolesInArguments[] = {kDy, kDx1, kDx2, kX1, kX2};
  for (int position = 0; position < kRoles; ++position) {
    if (!(call.wrong_types >> position & 1)) continue;
    refuse(kArrayNames[kRolesInArguments[position]],
           call.dtype == DType::float16 ? " is a float* or a double*, but hp_* takes float16*"
                                        : " is a float16* or a double*, but fp_* takes float*");
  }
  required(call.params, "params");
  for (const Buffer& buffer : buffers_of(call)) {
    if (buffer.bytes > 0 && (!buffer.data || buffer.begin() == UINTPTR_MAX)) {
      refuse(buffer.name, " is NULL, or was never set");
    }
  }
}

void check_as_chip(const KernelCall& call) {
  const Parameter& p = *call.params;
  if (!std::equal(p.out_shape, p.out_shape + p.ndims, p.large_shape)) {
    refuse("out_shape", " " + tuple_text(p.out_shape, p.ndims) + " is not large_shape " +
                            tuple_text(p.large_shape, p.ndims) +
                            "; a chip broadcasts only the smaller input");
  }
  const std::vector<Buffer> all = buffers_of(call);
  for (const Buffer& buffer : all) {
    for (const AddressRange& range : {kPrivateMemory, kSharedMemory}) {
      if (range.holds(buffer.data) && buffer.bytes > range.begin + range.size - buffer.begin()) {
        refuse(buffer.name, ", of " + std::to_string(buffer.bytes) +
                                " bytes, runs past the end of " + range.name);
      }
    }
  }
  for (size_t i = 0; i < kScratch; ++i) {
    for (size_t j = i + 1; j < all.size(); ++j) {
      if (!all[i].overlaps(all[j])) continue;
      refuse(all[i].name, ", which is scratch of " + std::to_string(all[i].bytes) +
                              " bytes, overlaps " + all[j].name);
    }
  }
  if (std::any_of(p.indices, p.indices + p.ndims, [](int index) { return index != 0; })) {
    refuse("indices",
           " is " + tuple_text(p.indices, p.ndims) + ", but must be zeroed before each call");
  }
}

void overwrite_scratch(const KernelCall& call) {
  const std::vector<Buffer> all = buffers_of(call);
  for (const Buffer& scratch : std::span(all).first(kScratch)) {
    std::fill_n(static_cast<unsigned char*>(const_cast<void*>(scratch.data)), scratch.bytes,
                kGarbage);
  }
}

}  // namespace tensormap::capi
