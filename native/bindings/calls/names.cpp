#include "bindings/calls/names.h"

#include "bindings/calls/objects.h"

namespace tensormap::bindings {
namespace {

constexpr int kMostSteps = 12;

nb::object spell_last(const Name& name, std::span<const Name> parents, int steps) {
  PyObject* key = name.key.ptr();
  if (name.step == Name::Step::root) {
    return key ? name.key : checked(PyUnicode_FromFormat("argument %d", name.index + 1));
  }
  if (steps == 0) return nb::str("...");
  const nb::object parent = spell_last(parents[name.parent], parents, steps - 1);
  if (!key) return checked(PyUnicode_FromFormat("%U[%d]", parent.ptr(), name.index));
  if (name.step != Name::Step::item && PyUnicode_Check(key)) {
    const char* format = name.step == Name::Step::attribute ? "%U.%U" : "%U%U";
    return checked(PyUnicode_FromFormat(format, parent.ptr(), key));
  }
  // Any other key's repr could be the user's code.
  const bool plain = PyUnicode_CheckExact(key) || PyLong_CheckExact(key);
  return checked(PyUnicode_FromFormat(plain ? "%U[%R]" : "%U[...]", parent.ptr(), key));
}

}  // namespace

nb::object spell(const Name& name, std::span<const Name> parents) {
  return spell_last(name, parents, kMostSteps);
}

}  // namespace tensormap::bindings
