#include "bindings/layout/arguments.h"

#include "map/tensor_map.h"

namespace tensormap::bindings {
namespace {

std::string type_of(nb::handle object) { return Py_TYPE(object.ptr())->tp_name; }

}  // namespace

void rethrow_named(const char* operation) {
  const auto message = [&](const std::exception& error) {
    return std::string(operation) + ": " + error.what();
  };
  try {
    throw;
  } catch (const WrongType& error) {
    throw nb::type_error(message(error).c_str());
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(message(error));
  } catch (const std::overflow_error& error) {
    throw std::overflow_error(message(error));
  } catch (const MapFull& error) {
    throw MapFull(message(error));
  }
}

void refuse_non_view(nb::handle object) {
  throw WrongType(
      "expected a view (an array, a tensor, a buffer, a LogicalTensor or a Region), not " +
      type_of(object) +
      (PyArray_IsScalar(object.ptr(), Generic) ? "; a[i] is a copy, a[i, ...] is a view" : ""));
}

uint64_t to_unsigned(nb::handle value, const char* name) {
  if (!PyIndex_Check(value.ptr())) {
    throw WrongType(std::string(name) + " must be an integer, not " + type_of(value));
  }
  const nb::object integer = nb::steal(PyNumber_Index(value.ptr()));
  if (!integer.is_valid()) throw nb::python_error();
  const uint64_t result = PyLong_AsUnsignedLongLong(integer.ptr());
  if (result != UINT64_MAX || !PyErr_Occurred()) return result;
  PyErr_Clear();
  const std::string text = std::string(name) + " " + nb::repr(integer).c_str();
  if (integer < nb::int_(0)) throw std::invalid_argument(text + " is negative");
  throw std::overflow_error(text + " does not fit 64 bits");
}

Method to_method(nb::handle name) {
  if (!PyUnicode_Check(name.ptr())) throw WrongType("method must be a str, not " + type_of(name));
  Py_ssize_t size;
  const char* text = PyUnicode_AsUTF8AndSize(name.ptr(), &size);
  if (!text) throw nb::python_error();
  return parse_method({text, static_cast<size_t>(size)});
}

}  // namespace tensormap::bindings
