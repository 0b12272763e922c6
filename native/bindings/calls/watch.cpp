#include "bindings/calls/watch.h"

#include <bit>

#include "bindings/calls/marks.h"
#include "bindings/calls/objects.h"
#include "bindings/calls/tables.h"

namespace tensormap::bindings {
namespace {

uint64_t digest_of_items(PyObject* container) {
  const nb::object all = readable(container);
  if (const auto known = tables::recall(all.ptr())) return known->value();
  Digest digest;
  for_each_item(all.ptr(), [&](PyObject* key, PyObject* item) { digest.add(key, item); });
  return digest.value();
}

uint64_t digest_of_number(PyObject* number) {
  if (PyFloat_Check(number)) return std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(number));
  if (PyLong_CheckExact(number)) {
    int overflow;
    const long long small = PyLong_AsLongLongAndOverflow(number, &overflow);
    if (!overflow) return static_cast<uint64_t>(small);
  }
  const Py_hash_t hash = PyObject_Hash(number);
  if (hash == -1) PyErr_Clear();
  // Python gives -1 the hash of -2.
  const bool is_integer = hash == -2 && PyArray_IsScalar(number, Integer);
  return static_cast<uint64_t>(is_integer ? PyLong_AsLongLong(number) : hash);
}

}  // namespace

uint64_t Digest::of(PyObject* value, int depth) {
  if (!value) return 0;
  const auto type = reinterpret_cast<uintptr_t>(Py_TYPE(value));
  if (is_scalar(value) || PyBytes_CheckExact(value)) {
    return Footprint::mix(type) + digest_of_number(value);
  }
  uint64_t sum = type;
  if (depth > 0 && PySlice_Check(value)) {
    const auto* slice = reinterpret_cast<PySliceObject*>(value);
    for (PyObject* part : {slice->start, slice->stop, slice->step}) {
      sum = Footprint::mix(sum + of(part, depth - 1));
    }
    return sum;
  }
  constexpr Py_ssize_t kLongestTuple = 16;
  if (depth > 0 && PyTuple_CheckExact(value) && PyTuple_GET_SIZE(value) <= kLongestTuple) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(value); ++i) {
      sum = Footprint::mix(sum + of(PyTuple_GET_ITEM(value, i), depth - 1));
    }
    return sum;
  }
  return reinterpret_cast<uintptr_t>(value);
}

uint64_t Watch::digest_now() const {
  nb::object value;
  switch (of) {
    case Of::items:
    case Of::copy:
      return digest_of_items(holder.ptr());
    case Of::attributes:
      return static_cast<uint64_t>(PyDict_Size(holder.ptr()));
    case Of::entry:
      value = dict_item(holder.ptr(), key.ptr());
      break;
    case Of::slot:
      value = slot_value(holder.ptr(), key.ptr());
      break;
    case Of::cell:
      value = cell_value(holder.ptr());
  }
  return value.is(old) ? digest : Digest::of(value.ptr());
}

bool Watch::original_changed() const {
  return key.is_valid() && digest_of_items(old.ptr()) != nb::cast<uint64_t>(key);
}

void bind_watch(nb::module_ module) {
  nb::class_<Watch>(module, "Watch")
      .def_prop_ro("kind",
                   [](const Watch& watch) {
                     constexpr const char* kinds[] = {"items", "copy", "entry",
                                                      "slot",  "cell", "attributes"};
                     return kinds[static_cast<int>(watch.of)];
                   })
      .def_prop_ro("name", [](const Watch& watch) { return watch.name.key; })
      .def_prop_ro("holder", [](const Watch& watch) { return watch.holder; })
      .def_prop_ro("key", [](const Watch& watch) { return or_none(watch.key); })
      .def_prop_ro("old", [](const Watch& watch) { return or_none(watch.old); })
      .def_prop_ro("owner", [](const Watch& watch) { return watch.owner.to_python(); })
      .def_ro("written", &Watch::written)
      .def_ro("digest", &Watch::digest)
      .def("digest_now", &Watch::digest_now);
}

}  // namespace tensormap::bindings
