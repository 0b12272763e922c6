// The types that rewritten code calls. They use Python's C API directly, since each call stands in
// for one bytecode instruction. src/tensormap/_native/fused.pyi describes the methods.
#include "bindings/module.h"

#include "bindings/fused/backoff.h"
#include "bindings/fused/batch.h"
#include "bindings/fused/store.h"
#include "kernels/fused/stages.h"
#include "platform/cpus.h"

namespace tensormap::fused::python {
namespace {

template <class Function>
PyObject* translate(Function function) {
  try {
    return function().release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

template <class T>
T& self_of(PyObject* self) {
  return *nb::inst_ptr<T>(self);
}

// Whether losing this reference can run no finalizer.
bool is_inert(nb::handle value) {
  constexpr Py_ssize_t kOwnReferences = 2;  // the variable's and the argument's
  if (is_plain_scalar(value) || Py_REFCNT(value.ptr()) > kOwnReferences) return true;
  if (!is_array(value) || !PyArray_ISNUMBER(as_array(value))) return false;
  PyObject* const owner = owner_of(as_array(value));
  return owns_memory(owner) && !has_weak_references(as_array(value)) &&
         !has_weak_references(as_array(owner));
}

nb::object settled(nb::handle value) {
  nb::object result = materialize(value);
  settle();
  return result;
}

nb::object settled_unless(bool harmless, nb::handle value) {
  return harmless ? nb::borrow(value) : settled(value);
}

bool is_plain_sequence(PyObject* value) {
  return PyTuple_CheckExact(value) || PyList_CheckExact(value) || PyRange_Check(value);
}

// `a[key] += b` and `a.name += b` in two steps, with `b` evaluated between them.
nb::object open_item(Operation& operation, Arguments a) {
  return nb::make_tuple(nb::handle(a[0]), nb::handle(a[1]), get_item(operation, a[0], a[1]));
}

nb::object update_item(Operation& operation, Arguments a) {
  const auto part = [&](int index) { return PyTuple_GET_ITEM(a[0], index); };
  set_item(operation, operate_in_place(operation, part(2), a[1]), part(0), part(1));
  return nb::none();
}

nb::object open_attribute(Operation& operation, Arguments a) {
  return nb::make_tuple(nb::handle(a[0]), get_attribute(operation, a[0]));
}

nb::object update_attribute(Operation& operation, Arguments a) {
  const nb::object value = settled(operate_in_place(operation, PyTuple_GET_ITEM(a[0], 1), a[1]));
  nb::setattr(PyTuple_GET_ITEM(a[0], 0), operation.name, value);
  return nb::none();
}

Operation& begin_operation(PyObject* self) {
  Operation& operation = self_of<Operation>(self);
  if (!operation.ran.load(std::memory_order_relaxed)) operation.ran = true;
  ++operations_run;
  return operation;
}

template <auto kFunction>
PyMethodDef method(const char* name) {
  const auto thunk = +[](PyObject* self, PyObject* const* arguments, Py_ssize_t count) {
    Operation& operation = begin_operation(self);
    return translate(
        [&]() -> nb::object { return kFunction(operation, Arguments(arguments, count)); });
  };
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(thunk)), METH_FASTCALL,
          nullptr};
}

PyObject* call_method(PyObject* self, PyObject* const* arguments, Py_ssize_t count,
                      PyObject* keywords) {
  Operation& operation = begin_operation(self);
  if (keywords) count += PyTuple_GET_SIZE(keywords);
  return translate(
      [&] { return call(operation, arguments[0], Arguments(arguments + 1, count - 1), keywords); });
}

PyMethodDef operation_methods[] = {
    method<operate>("operate"),
    method<[](Operation& o, Arguments a) { return operate_in_place(o, a[0], a[1]); }>(
        "operate_in_place"),
    method<[](Operation& o, Arguments a) { return get_item(o, a[0], a[1]); }>("get_item"),
    method<[](Operation& o, Arguments a) { return set_item(o, a[0], a[1], a[2]), nb::none(); }>(
        "set_item"),
    method<[](Operation& o, Arguments a) { return get_attribute(o, a[0]); }>("get_attribute"),
    method<[](Operation& o, Arguments a) { return get_method(o, a[0]); }>("get_method"),
    method<open_item>("open_item"),
    method<update_item>("update_item"),
    method<open_attribute>("open_attribute"),
    method<update_attribute>("update_attribute"),
    method<[](Operation&, Arguments a) { return materialize(a[0]); }>("value"),
    method<[](Operation&, Arguments a) { return settled(a[0]); }>("settled"),
    method<[](Operation&, Arguments a) { return settled_unless(is_plain_scalar(a[0]), a[0]); }>(
        "tested"),
    method<[](Operation&, Arguments a) { return settled_unless(is_plain_sequence(a[0]), a[0]); }>(
        "unpacked"),
    method<[](Operation&, Arguments a) { return settled_unless(is_inert(a[0]), nb::none()); }>(
        "dropping"),
    method<[](Operation&, Arguments) { return nb::bool_(!Batch::idle()); }>("pending"),
    // Not by its name, which the user's code may have bound to something else.
    method<[](Operation&, Arguments) { return nb::borrow(PyExc_NameError); }>("unbound_error"),
    {"call", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(call_method)),
     METH_FASTCALL | METH_KEYWORDS, nullptr},
    {}};

// Settles before each step of an iterator that may run the user's code.
struct SettlingIterator {
  nb::object iterator;
};

PyObject* next_settled(PyObject* self) {
  if (!Batch::idle() && !nb::steal(translate([] { return settled(nb::none()); }))) return nullptr;
  PyObject* const iterator = self_of<SettlingIterator>(self).iterator.ptr();
  return Py_TYPE(iterator)->tp_iternext(iterator);
}

PyObject* iterate(PyObject* self, PyObject* const* arguments, Py_ssize_t) {
  self_of<LoopBackoff>(self).restart();
  if (is_plain_sequence(arguments[0]) && arguments[1] == Py_True) return Py_NewRef(arguments[0]);
  return translate([&] { return nb::cast(SettlingIterator{nb::iter(settled(arguments[0]))}); });
}

PyObject* restarted(PyObject* self, PyObject* value) {
  self_of<LoopBackoff>(self).restart();
  return Py_NewRef(value);
}

PyObject* wants_call(PyObject* self, PyObject* arguments) {
  bool large = arguments == Py_True;
  for (Py_ssize_t i = 0; PyTuple_Check(arguments) && i < PyTuple_GET_SIZE(arguments); ++i) {
    PyObject* const value = PyTuple_GET_ITEM(arguments, i);
    large |= is_array(value) && size_of(as_array(value)) >= thresholds.elements;
  }
  return PyBool_FromLong(self_of<CallBackoff>(self).next_call(large));
}

PyMethodDef loop_methods[] = {
    {"iterate", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(iterate)), METH_FASTCALL,
     nullptr},
    {"restarted", restarted, METH_O, nullptr},
    {}};
PyMethodDef call_methods[] = {{"wants_call", wants_call, METH_O, nullptr}, {}};

void bind_operation(nb::module_ module) {
  static const PyType_Slot slots[] = {{Py_tp_methods, operation_methods}, {}};
  nb::class_<Operation>(module, "Operation", nb::type_slots(slots))
      .def(
          "__init__",
          [](Operation* self, nb::object function, nb::object in_place, nb::str name, bool selects,
             bool immediate, nb::object place, nb::object twin_of, int workers) {
            static const int cpus = usable_cpus();
            new (self) Operation{function,
                                 in_place,
                                 name,
                                 place,
                                 twin_of,
                                 workers ? workers : cpus,
                                 !std::strcmp(name.c_str(), "outer"),
                                 selects,
                                 immediate};
          },
          nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
          nb::arg())
      .def_prop_ro("ran", [](const Operation& self) { return self.ran.load(); })
      .def_prop_ro("fused", [](const Operation& self) { return self.fused.load(); })
      .def_prop_ro("helper", [](const Operation& self) { return self.helper.load(); })
      .def_prop_ro("refusal", [](const Operation& self) { return self.refusal.load(); });
  module.attr("SMALL") = static_cast<const char*>(kSmall);
}

void bind_backoff(nb::module_ module) {
  constexpr unaryfunc next = [](PyObject* self) {
    if (self_of<LoopBackoff>(self).skips()) return Py_NewRef(Py_False);
    return translate(
        [&]() -> nb::object { return nb::bool_(self_of<LoopBackoff>(self).next_iteration()); });
  };
  constexpr unaryfunc current = [](PyObject* self) {
    return PyBool_FromLong(self_of<LoopBackoff>(self).this_iteration());
  };
  static const PyType_Slot loop_slots[] = {{Py_tp_methods, loop_methods},
                                           {Py_nb_negative, reinterpret_cast<void*>(next)},
                                           {Py_nb_positive, reinterpret_cast<void*>(current)},
                                           {}};
  static const PyType_Slot call_slots[] = {{Py_tp_methods, call_methods}, {}};
  nb::class_<Backoff>(module, "Backoff").def_prop_ro("skipped", &Backoff::has_skipped);
  nb::class_<LoopBackoff, Backoff>(module, "LoopBackoff", nb::type_slots(loop_slots))
      .def(nb::init<>());
  nb::class_<CallBackoff, Backoff>(module, "CallBackoff", nb::type_slots(call_slots))
      .def(nb::init<int>());

  static const PyType_Slot iterator_slots[] = {
      {Py_tp_iter, reinterpret_cast<void*>(PyObject_SelfIter)},
      {Py_tp_iternext, reinterpret_cast<void*>(next_settled)},
      {}};
  nb::class_<SettlingIterator>(module, "SettlingIterator", nb::type_slots(iterator_slots));
}

}  // namespace
}  // namespace tensormap::fused::python

namespace tensormap::bindings {

void bind_fused(nb::module_ module) {
  using namespace fused::python;
  using fused::Thresholds, fused::thresholds;
  load_numpy_types();
  make_node_type(module);
  bind_operation(module);
  bind_backoff(module);
  module.def("configure",
             [](nb::handle rule, nb::handle describe, nb::handle conditions, nb::handle warn,
                nb::handle record, nb::iterable described, nb::iterable pure) {
               hooks = {rule.inc_ref(),
                        describe.inc_ref(),
                        conditions.inc_ref(),
                        warn.inc_ref(),
                        record.inc_ref(),
                        nb::object(nb::module_::import_("operator").attr("pow")).release(),
                        nb::object(nb::module_::import_("numpy").attr("ufunc")).release()};
               register_functions(described, pure);
             });
  module.def("exchange_thresholds", [](nb::tuple next) {
    const auto at = [&](int index) { return nb::cast<int64_t>(next[index]); };
    const Thresholds old = std::exchange(thresholds, {at(0), at(1), at(2), at(3), at(4)});
    return nb::make_tuple(old.elements, old.statement_work, old.parallel_work, old.tile_work,
                          old.tile_bytes);
  });
}

}  // namespace tensormap::bindings
