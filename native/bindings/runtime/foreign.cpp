#include "bindings/runtime/foreign.h"

#include <nanobind/stl/string.h>

#include <algorithm>
#include <bit>
#include <string>
#include <vector>

#include "bindings/runtime/host.h"
#include "platform/foreign_call.h"

namespace tensormap::bindings {
namespace {

using platform::ForeignArguments;

// A C type. `kind` is NumPy's letter (b, i, u, f), or p for a pointer, or v for void.
struct CType {
  char kind;
  int size;
  nb::object target;  // the dtype that a pointer points to, or None for any
  nb::object check;   // raises for an array that a pointer does not take, or None
};

struct ForeignFunction {
  std::string name;
  uintptr_t address;
  CType result;
  std::vector<CType> parameters;
  nb::object as_array;  // gives the NumPy array over any other view's memory
};

PyTypeObject* foreign_type = nullptr;

std::string text_of(nb::handle value) { return nb::str(value).c_str(); }

class ForeignCall final : public NativeCall {
 public:
  ForeignCall(nb::handle owner, nb::handle args)
      : function_(nb::cast<const ForeignFunction&>(owner)), held_{nb::borrow(owner)} {
    const size_t count = nb::len(args);
    if (count != function_.parameters.size()) {
      nb::raise_type_error("%s takes %zu arguments, but got %zu", function_.name.c_str(),
                           function_.parameters.size(), count);
    }
    for (size_t i = 0; i < count; ++i) {
      const CType& type = function_.parameters[i];
      const nb::object value = args[i];
      if (type.kind != 'f') {
        arguments_.add_integer(type.kind == 'p' ? pointer(type, value, i) : integer(type, value, i),
                               type.size);
      } else if (type.size == 8) {
        arguments_.add_double(floating(value, i));
      } else {
        arguments_.add_float(static_cast<float>(floating(value, i)));
      }
    }
  }

  void run() override {
    returned_ = function_.result.kind == 'f' ? arguments_.call_for_floating(function_.address)
                                             : arguments_.call_for_integer(function_.address);
  }

  nb::object result() const override {
    const CType& type = function_.result;
    if (type.kind == 'v') return nb::none();
    const int unused = 64 - 8 * type.size;
    const uint64_t bits = returned_ << unused >> unused;
    if (type.kind == 'b') return nb::bool_(bits != 0);
    if (type.kind == 'i') return nb::int_(static_cast<int64_t>(bits << unused) >> unused);
    if (type.kind != 'f') return nb::int_(bits);
    if (type.size == 8) return nb::float_(std::bit_cast<double>(bits));
    return nb::float_(double{std::bit_cast<float>(static_cast<uint32_t>(bits))});
  }

 private:
  [[noreturn]] void refuse(PyObject* error, size_t index, const std::string& cause) const {
    PyErr_Format(error, "%s: argument %zu %s", function_.name.c_str(), index + 1, cause.c_str());
    throw nb::python_error();
  }

  static std::string not_a(const char* wanted, nb::handle value) {
    return std::string("must be ") + wanted + ", not " + Py_TYPE(value.ptr())->tp_name;
  }

  // Numbers are read now, so an array, which a pending task may yet write, does not pass for one.
  static bool is_number(nb::handle value) {
    return PyLong_Check(value.ptr()) || PyFloat_Check(value.ptr()) ||
           PyArray_IsScalar(value.ptr(), Number) || PyArray_IsScalar(value.ptr(), Bool);
  }

  double floating(nb::handle value, size_t index) const {
    if (!is_number(value)) refuse(PyExc_TypeError, index, not_a("a number", value));
    return static_cast<double>(nb::float_(value));
  }

  uint64_t integer(const CType& type, nb::handle value, size_t index) const {
    if (type.kind == 'b' && is_number(value)) return nb::bool_(value).ptr() == Py_True;
    if (!is_number(value) || !PyIndex_Check(value.ptr())) {
      refuse(PyExc_TypeError, index, not_a("an integer", value));
    }
    const nb::int_ number(value);
    const int unused = 64 - 8 * type.size;
    if (int64_t exact = 0; type.kind == 'i' && nb::try_cast(number, exact)) {
      if (exact << unused >> unused == exact) return static_cast<uint64_t>(exact);
    }
    if (uint64_t exact = 0; type.kind != 'i' && nb::try_cast(number, exact)) {
      if (exact << unused >> unused == exact) return exact;
    }
    refuse(PyExc_OverflowError, index,
           "is " + text_of(number) + ", which does not fit " + (type.kind == 'i' ? "int" : "uint") +
               std::to_string(8 * type.size));
  }

  uint64_t pointer(const CType& type, nb::handle value, size_t index) {
    if (value.is_none()) return 0;
    if (PyLong_CheckExact(value.ptr()) && type.target.is_none()) return integer(type, value, index);
    held_.push_back(PyArray_Check(value.ptr()) ? nb::borrow(value) : function_.as_array(value));
    if (!PyArray_Check(held_.back().ptr()))
      refuse(PyExc_TypeError, index, not_a("an array", value));
    auto* array = reinterpret_cast<PyArrayObject*>(held_.back().ptr());
    auto* wanted = reinterpret_cast<PyArray_Descr*>(type.target.ptr());
    if (!type.target.is_none() && !PyArray_EquivTypes(PyArray_DESCR(array), wanted)) {
      refuse(PyExc_TypeError, index,
             "has dtype " + text_of(held_.back().attr("dtype")) +
                 ", but the function takes a pointer to " + text_of(type.target));
    }
    if (!type.check.is_none()) type.check(held_.back());
    return reinterpret_cast<uintptr_t>(PyArray_DATA(array));
  }

  const ForeignFunction& function_;
  std::vector<nb::object> held_;
  ForeignArguments arguments_;
  uint64_t returned_ = 0;
};

CType read_type(nb::handle type) {
  return {nb::cast<std::string>(type[0]).at(0), nb::cast<int>(type[1]), type[2], type[3]};
}

void construct(ForeignFunction* self, std::string name, uintptr_t address, nb::tuple result,
               nb::list parameters, nb::object as_array) {
  if (platform::kConvention == platform::Convention::unknown) {
    throw nb::type_error("native: C functions can be called only on x86-64 and 64-bit Arm");
  }
  std::vector<CType> types;
  for (const nb::handle parameter : parameters) types.push_back(read_type(parameter));
  const size_t doubles = std::ranges::count(types, 'f', &CType::kind);
  if (doubles > ForeignArguments::kMostFloats ||
      types.size() - doubles > ForeignArguments::kMostIntegers) {
    nb::raise_type_error(
        "native: %s takes %zu floating-point and %zu other arguments; the limits are %zu and %zu",
        name.c_str(), doubles, types.size() - doubles, ForeignArguments::kMostFloats,
        ForeignArguments::kMostIntegers);
  }
  new (self) ForeignFunction{std::move(name), address, read_type(result), std::move(types),
                             std::move(as_array)};
}

}  // namespace

bool is_foreign(PyObject* object) { return PyObject_TypeCheck(object, foreign_type); }

std::unique_ptr<NativeCall> prepare_foreign(nb::handle function, nb::handle args,
                                            nb::handle kwnames) {
  if (kwnames.is_valid()) throw nb::type_error("a native function takes no keyword arguments");
  return std::make_unique<ForeignCall>(function, args);
}

void bind_foreign(nb::module_ module) {
  nb::class_<ForeignFunction> type(module, "ForeignFunction");
  type.def("__init__", construct);
  type.def("_call", [](nb::handle self, nb::tuple args) {
    ForeignCall call(self, args);
    without_gil([&] { call.run(); });
    return call.result();
  });
  foreign_type = reinterpret_cast<PyTypeObject*>(type.ptr());
}

}  // namespace tensormap::bindings
