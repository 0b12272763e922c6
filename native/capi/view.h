// From the C API's types to the layers' own. These check, and throw as Footprint does.
#pragma once

#include <vector>

#include "map/tensor_map.h"
#include "tensormap/view.h"

namespace tensormap {

Footprint footprint_of(const tm_view& view);
Method method_of(tm_method method);

// Appends an access for each of `count` views. `name` is the argument's, for errors.
void append_accesses(const tm_view* views, size_t count, bool write, const char* name,
                     std::vector<Access>& out);

}  // namespace tensormap
