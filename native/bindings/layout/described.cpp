#include "bindings/layout/described.h"

#include <nanobind/stl/vector.h>

#include "bindings/layout/arguments.h"
#include "bindings/layout/read_view.h"

namespace tensormap::bindings {

nb::tuple to_tuple(const std::vector<int64_t>& values) { return nb::tuple(nb::cast(values)); }

Part::Part(const Strided& view)
    : storage(view.storage),
      offset(view.offset),
      itemsize(view.itemsize),
      shape(view.shape, view.shape + view.ndim) {
  std::array<int64_t, kMaxAxes> room;
  const int64_t* given = strides_of(view, room);
  strides.assign(given, given + view.ndim);
}

Part::Part(nb::handle tuple)
    : offset(nb::cast<int64_t>(tuple[1])),
      itemsize(nb::cast<int64_t>(tuple[2])),
      shape(nb::cast<std::vector<int64_t>>(tuple[3])),
      strides(nb::cast<std::vector<int64_t>>(tuple[4])) {
  const nb::object name = tuple[0];
  storage = {static_cast<Storage::Kind>(nb::cast<uint8_t>(name[0])), nb::cast<uint64_t>(name[1]),
             nb::cast<uint64_t>(name[2])};
  if (shape.size() != strides.size()) throw nb::value_error("shape and strides differ in length");
}

nb::tuple Part::to_python() const {
  return nb::make_tuple(nb::make_tuple(static_cast<int>(storage.kind), storage.base, storage.part),
                        offset, itemsize, to_tuple(shape), to_tuple(strides));
}

Described describe(nb::handle view) {
  if (const Described* described = as_described(view.ptr())) return *described;
  Described described;
  const ViewInfo info = read_view(view.ptr(), [&](const Strided& part) {
    described.footprints.emplace_back(part);
    described.parts.emplace_back(part);
  });
  if (!info.is_view) refuse_non_view(view);
  return described;
}

namespace {

// `steps` holds (kind, values) pairs.
void init_described(Described* self, nb::tuple parts, nb::tuple steps) {
  Described described;
  for (nb::handle part : parts) {
    described.footprints.emplace_back(described.parts.emplace_back(part).strided());
  }
  if (steps.size() > kMaxSteps) throw nb::value_error("a history has too many steps");
  if (Footprint& own = described.footprints.at(0); !own.empty() && steps.size() > 0) {
    std::vector<Step> history;
    for (nb::handle step : steps) {
      history.push_back(make_step(history.size(), Step::Kind(nb::cast<uint8_t>(step[0])),
                                  nb::cast<std::vector<int64_t>>(step[1]), own.first, own.last));
    }
    own.set_history(history);
  }
  new (self) Described(std::move(described));
}

}  // namespace

void bind_described(nb::module_ module) {
  auto type = nb::class_<Described>(module, "Described", nb::is_weak_referenceable())
                  .def("__init__", init_described, nb::arg("parts"), nb::arg("steps"));
  described_type = reinterpret_cast<PyTypeObject*>(type.ptr());
  module.def(
      "parts_of",
      [](nb::handle view) {
        return named("LogicalTensor.of", [&] {
          nb::list parts;
          for (const Part& part : describe(view).parts) parts.append(part.to_python());
          return parts;
        });
      },
      nb::arg("view").none());
}

}  // namespace tensormap::bindings
