// From the C API's types to the layers' own. These check, and throw as Footprint does.
#pragma once

#include <vector>

#include "capi/guard.h"
#include "map/tensor_map.h"
#include "tensormap/view.h"

namespace tensormap {

[[noreturn]] void refuse_address(const tm_view& view);

inline Strided strided_of(const tm_view& view) {
  if (view.ndim != 0) {
    check_range("a view's ndim", view.ndim, 0, TM_MAX_DIMS);
    required(view.shape, "a view's shape");
    // Zero would make the view empty, and a field that was forgotten would hide every conflict.
    check_range("a view's itemsize", view.itemsize, 1, INT64_MAX);
  }
  Strided strided{{}, view.offset, view.itemsize, size_t(view.ndim), view.shape, view.strides};
  if (!view.data) {
    strided.storage = {Storage::Kind::region, view.storage, view.tile};
  } else if (view.storage || view.tile ||
             __builtin_add_overflow(reinterpret_cast<uintptr_t>(view.data), view.offset,
                                    &strided.offset)) {
    refuse_address(view);
  }
  return strided;
}

// Checks the view's history, and gives it to its footprint if the method reads histories.
void read_history(const tm_view& view, Method method, Footprint& footprint, Footprint::Room* room);

Footprint footprint_of(const tm_view& view, Method method = Method::hbb,
                       Footprint::Room* room = nullptr);
Method method_of(tm_method method);

// Appends an access for each of `count` views. `name` is the argument's, for errors.
void append_accesses(const tm_view* views, size_t count, bool write, const char* name,
                     std::vector<Access>& out, Method method = Method::hbb);

}  // namespace tensormap
