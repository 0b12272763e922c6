#include "bindings/kernels/div_grad.h"

#include <bit>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "bindings/kernels/argument.h"
#include "kernels/div_grad.h"
#include "kernels/thread_pool.h"

namespace tensormap::bindings {
namespace {

using namespace kernels;

// Below this, letting go of the GIL costs more than the call, and getting it back can cost far
// more.
constexpr int64_t kElementsWithGil = 8192;

// The set bits of a Python integer.
std::vector<int> cores_of(nb::handle core_mask) {
  if (!PyIndex_Check(core_mask.ptr())) {
    nb::raise_type_error("div_grad: core_mask must be an integer or None, not %s",
                         Py_TYPE(core_mask.ptr())->tp_name);
  }
  nb::object rest = nb::steal(PyNumber_Index(core_mask.ptr()));
  if (!rest) throw nb::python_error();
  const bool positive = rest > nb::int_(0);
  std::vector<int> cores;
  for (int first = 0; positive && first < kMostCpus; first += 64) {
    const uint64_t word = PyLong_AsUnsignedLongLongMask(rest.ptr());
    for (uint64_t bits = word; bits; bits &= bits - 1)
      cores.push_back(first + std::countr_zero(bits));
    rest = rest >> nb::int_(64);
    if (PyObject_Not(rest.ptr())) return cores;
  }
  throw std::invalid_argument("div_grad: core_mask is " + std::string(nb::str(core_mask).c_str()) +
                              ", but must be positive and below 2**" + std::to_string(kMostCpus));
}

PoolTeam team_for(nb::handle core_mask, bool in_task) {
  if (!core_mask.is_none()) return PoolTeam(cores_of(core_mask));
  return in_task ? PoolTeam({0}) : PoolTeam();
}

nb::tuple pair_of(nb::handle object, const char* expected) {
  if (!PyTuple_Check(object.ptr()) && !PyList_Check(object.ptr())) {
    nb::raise_type_error("div_grad: %s, not %s", expected, Py_TYPE(object.ptr())->tp_name);
  }
  const nb::tuple pair(object);
  if (pair.size() == 2) return pair;
  throw std::invalid_argument("div_grad: " + std::string(expected) + ", but has length " +
                              std::to_string(pair.size()));
}

std::array<bool, 2> needs_of(nb::handle needs) {
  const nb::tuple pair = pair_of(needs, "needs must be a pair of booleans");
  const auto flag = [&](int g) {
    PyObject* const item = pair[g].ptr();
    if (!PyLong_Check(item) && !PyArray_IsScalar(item, Bool)) {
      nb::raise_type_error("div_grad: needs[%d] must be a boolean, not %s", g,
                           Py_TYPE(item)->tp_name);
    }
    return static_cast<bool>(nb::bool_(nb::handle(item)));
  };
  return {flag(0), flag(1)};
}

class DivGradCall final : public NativeCall {
 public:
  DivGradCall(nb::handle dy, nb::handle x1, nb::handle x2, nb::handle out, bool accumulate,
              nb::handle needs, PoolTeam team)
      : loops_(*instruction_set().loops), team_(std::move(team)) {
    if (needs) call_.needs = needs_of(needs);
    call_.accumulate = accumulate;
    call_.fresh_outputs = out.is_none();
    read_inputs(dy, x1, x2);
    if (out.is_none()) {
      allocate_outputs();
    } else {
      read_outputs(out);
    }
  }

  void run() override { kernels::div_grad(call_, team_, loops_); }

  nb::object result() const override {
    const auto gradient = [&](int g) {
      return call_.needs[g] ? arguments_[kDx1 + g].object() : nb::handle(Py_None);
    };
    return nb::make_tuple(gradient(0), gradient(1));
  }

  void run_now() { run_releasing_gil(call_, team_); }

 private:
  void read_inputs(nb::handle dy, nb::handle x1, nb::handle x2) {
    const nb::handle objects[] = {dy, x1, x2};
    for (int role : {kDy, kX1, kX2}) arguments_[role].read_input(objects[role], kRoleNames[role]);
    while (typed_by_ < kX2 && arguments_[typed_by_].is_number()) ++typed_by_;
    call_.dtype = arguments_[typed_by_].dtype();
    for (int role : {kDy, kX1, kX2}) {
      if (arguments_[role].is_number()) arguments_[role].become_like(arguments_[typed_by_]);
      adopt(role);
    }
    check_inputs(call_);
  }

  void allocate_outputs() {
    if (call_.accumulate) {
      throw std::invalid_argument("div_grad: accumulate=True needs out=(dx1, dx2) to add into");
    }
    const char* const inputs[] = {call_.operands[kDy].data, call_.operands[kX1].data,
                                  call_.operands[kX2].data};
    for (int g : {0, 1}) {
      if (!call_.needs[g]) continue;
      arguments_[kDx1 + g].allocate_like(arguments_[kX1 + g], inputs);
      adopt(kDx1 + g);
    }
  }

  void read_outputs(nb::handle out) {
    const nb::tuple pair = pair_of(out, "out must be a pair (dx1, dx2)");
    for (int g : {0, 1}) {
      if (!call_.needs[g]) {
        if (pair[g].is_none()) continue;
        throw std::invalid_argument("div_grad: output " + std::string(kRoleNames[kDx1 + g]) +
                                    " must be None, because needs[" + std::to_string(g) +
                                    "] is false");
      }
      arguments_[kDx1 + g].read_output(pair[g], kRoleNames[kDx1 + g]);
      adopt(kDx1 + g);
    }
    check_outputs(call_);
    for (int role : {kDx1, kDx2}) arguments_[role].announce_write();
  }

  void adopt(int role) {
    const Argument& argument = arguments_[role];
    if (argument.dtype() != call_.dtype) {
      nb::raise_type_error("div_grad: %s has dtype %s, but %s has %s; all must have one dtype",
                           kRoleNames[role], name_of(argument.dtype()), kRoleNames[typed_by_],
                           name_of(call_.dtype));
    }
    call_.operands[role] = argument.operand();
  }

  const Loops& loops_;
  PoolTeam team_;
  Argument arguments_[kRoles];
  int typed_by_ = kDy;  // the first input that is not a Python number
  DivGrad call_{};
};

}  // namespace

std::unique_ptr<NativeCall> prepare_div_grad(nb::handle dy, nb::handle x1, nb::handle x2,
                                             nb::handle out, bool accumulate, nb::handle core_mask,
                                             bool in_task, nb::handle needs) {
  return std::make_unique<DivGradCall>(dy, x1, x2, out, accumulate, needs,
                                       team_for(core_mask, in_task));
}

nb::object div_grad(nb::handle dy, nb::handle x1, nb::handle x2, nb::handle out,
                    nb::handle accumulate, nb::handle core_mask, nb::handle needs) {
  const int adds = PyObject_IsTrue(accumulate.ptr());
  if (adds < 0) throw nb::python_error();
  DivGradCall call(dy, x1, x2, out, adds, needs, team_for(core_mask, false));
  call.run_now();
  return call.result();
}

void run_releasing_gil(const DivGrad& call, Team& team) {
  std::optional<nb::gil_scoped_release> released;
  if (call.operands[kDy].size() >= kElementsWithGil) released.emplace();
  kernels::div_grad(call, team);
}

}  // namespace tensormap::bindings
