// Views that Python code describes, rather than an array's own fields.
#pragma once

#include <vector>

#include "bindings/layout/views.h"

namespace tensormap::bindings {

// One strided piece of a view, owning its shape and strides.
struct Part {
  explicit Part(const Strided& view);
  // From and to ((kind, base, part), offset, itemsize, shape, strides).
  explicit Part(nb::handle tuple);
  nb::tuple to_python() const;

  Strided strided() const {
    return {storage, offset, itemsize, shape.size(), shape.data(), strides.data()};
  }

  Storage storage;
  int64_t offset, itemsize;
  std::vector<int64_t> shape, strides;
};

// The base class of LogicalTensor and Region. It never changes.
struct Described {
  std::vector<Part> parts;
  std::vector<Footprint> footprints;  // one for each part
};

// Any view, in full. Raises TypeError for an object that is none.
Described describe(nb::handle view);

nb::tuple to_tuple(const std::vector<int64_t>& values);

void bind_described(nb::module_ module);

}  // namespace tensormap::bindings
