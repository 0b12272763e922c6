// The rules are NumPy's, as in tensormap/_layout/geometry.py, which the tests compare with.
#include "tensormap/tensor.h"

#include <algorithm>
#include <span>
#include <stdexcept>
#include <string>

#include "capi/guard.h"
#include "layout/tuple_text.h"

using namespace tensormap;

namespace {

constexpr int kDims = TM_TENSOR_MAX_DIMS, kSteps = TM_TENSOR_MAX_STEPS;

// A new layout, built aside so that `dst` may be `src` and a failure changes nothing. Every byte of
// a tensor lies inside its root, whose size was checked, so no sum of offsets can overflow.
struct Geometry {
  int32_t ndim;
  int64_t offset;
  int64_t shape[kDims], strides[kDims];
};

template <class Error = std::invalid_argument, class Describe>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(Describe&& describe) {
  throw Error(describe());
}

std::string shape_text(const tm_tensor& t) { return tuple_text(t.shape, t.ndim); }

bool is_tensor(const tm_tensor& t) {
  return t.struct_size == sizeof t && 0 <= t.ndim && t.ndim <= kDims && 0 < t.steps &&
         t.steps <= kSteps;
}

const tm_tensor& checked(const tm_tensor* t, const char* name) {
  if (!is_tensor(required(t, name))) {
    refuse([&] { return std::string(name) + " is not a tensor; start with tm_tensor_init"; });
  }
  return *t;
}

void check_shape_argument(int32_t ndim, const int64_t* shape) {
  check_range("ndim", ndim, 0, kDims);
  if (ndim > 0) required(shape, "shape");
}

bool is_empty(int32_t ndim, const int64_t* shape) {
  return std::find(shape, shape + ndim, 0) != shape + ndim;
}

// Only an axis of one element can have a stride past 64 bits, and any other will do there.
int64_t stride_times(int64_t stride, int64_t factor) {
  return __builtin_mul_overflow(stride, factor, &stride) ? 0 : stride;
}

// Sets dense strides, and gives the size in bytes with empty axes counted as one.
int64_t make_dense(Geometry& to, int64_t itemsize) {
  for (int i = to.ndim; i-- > 0;) {
    to.strides[i] = itemsize;
    if (__builtin_mul_overflow(itemsize, std::max<int64_t>(to.shape[i], 1), &itemsize)) {
      refuse<std::overflow_error>([&] {
        return "the size of shape " + tuple_text(to.shape, to.ndim) +
               " overflows a signed 64-bit integer";
      });
    }
  }
  return itemsize;
}

// False if there are no elements.
bool find_bounds(const tm_tensor& t, int64_t origin, int64_t& first, int64_t& last) {
  int64_t low = origin + t.offset, high = low + (t.itemsize - 1);
  for (int i = 0; i < t.ndim; ++i) {
    if (t.shape[i] == 0) return false;
    const int64_t reach = t.strides[i] * (t.shape[i] - 1);
    low += std::min<int64_t>(reach, 0);
    high += std::max<int64_t>(reach, 0);
  }
  first = low;
  last = high;
  return true;
}

void set_geometry(tm_tensor& t, const Geometry& from, int32_t kind) {
  t.struct_size = sizeof t;
  t.kind = kind;
  t.ndim = from.ndim;
  t.offset = from.offset;
  // A fixed bound keeps this from becoming a call to memcpy.
  for (int i = 0; i < kDims; ++i) {
    if (i >= from.ndim) break;
    t.shape[i] = from.shape[i];
    t.strides[i] = from.strides[i];
  }
}

// Bounds are addresses, so one view step can stand for any number of steps.
void append_step(tm_tensor& t, int32_t kind, const int64_t* values) {
  if (t.steps == kSteps) kind = TM_STEP_VIEW;
  t.steps = std::min(t.steps + 1, kSteps);
  int64_t* const own = t.values_[t.steps - 1];
  int32_t count = t.ndim;
  if (kind == TM_STEP_VIEW) {
    count = find_bounds(t, reinterpret_cast<intptr_t>(t.base), own[0], own[1]) ? 2 : 0;
  } else {
    std::copy_n(values, count, own);
  }
  t.history_[t.steps - 1] = {kind, count, own};
}

void derive(const tm_tensor& src, tm_tensor& dst, const Geometry& geometry, int32_t step_kind,
            const int64_t* values = nullptr) {
  static_assert(TM_TENSOR_VIEW == TM_STEP_VIEW + 1 && TM_TENSOR_RESHAPE == TM_STEP_RESHAPE + 1 &&
                TM_TENSOR_TRANSPOSE == TM_STEP_TRANSPOSE + 1);
  dst.base = src.base;
  dst.itemsize = src.itemsize;
  dst.steps = src.steps;
  for (int i = 0; i < src.steps; ++i) {
    dst.history_[i] = {src.history_[i].kind, src.history_[i].count, dst.values_[i]};
    if (&dst != &src) __builtin_memcpy(dst.values_[i], src.values_[i], sizeof dst.values_[i]);
  }
  set_geometry(dst, geometry, step_kind + 1);
  append_step(dst, step_kind, values);
}

void make_root(tm_tensor& t, void* base, int32_t ndim, const int64_t* shape, int64_t itemsize,
               int32_t kind) {
  Geometry geometry{ndim, 0, {}, {}};
  std::copy_n(shape, ndim, geometry.shape);
  if (std::any_of(shape, shape + ndim, [](int64_t size) { return size < 0; })) {
    refuse([&] { return "shape " + tuple_text(shape, ndim) + " has a negative size"; });
  }
  const int64_t bytes = make_dense(geometry, itemsize);
  int64_t last;
  if (__builtin_add_overflow(reinterpret_cast<uintptr_t>(base), bytes - 1, &last)) {
    refuse<std::overflow_error>([&] {
      return "the base plus the size of shape " + tuple_text(shape, ndim) +
             " overflows a signed 64-bit integer";
    });
  }
  if (is_empty(ndim, shape)) std::ranges::fill(geometry.strides, 0);
  t = {};
  t.base = base;
  t.itemsize = itemsize;
  set_geometry(t, geometry, kind);
  append_step(t, TM_STEP_VIEW, nullptr);
}

void select_axis(const tm_tensor& src, int axis, int64_t start, int64_t size, int64_t step,
                 Geometry& to) {
  const int64_t limit = src.shape[axis];
  int64_t last;
  const bool inside = size == 0 ? 0 <= start && start <= limit
                                : size > 0 && 0 <= start && start < limit &&
                                      !__builtin_mul_overflow(size - 1, step, &last) &&
                                      -start <= last && last < limit - start;
  if (!inside || step == 0) {
    refuse([=, &src] {
      return "along axis " + std::to_string(axis) + ", start " + std::to_string(start) + ", size " +
             std::to_string(size) + " and step " + std::to_string(step) +
             (step == 0  ? " are no slice, since the step is zero"
              : size < 0 ? " are no slice, since the size is negative"
                         : " lie outside the parent's shape " + shape_text(src));
    });
  }
  to.shape[axis] = size;
  to.strides[axis] = size ? stride_times(src.strides[axis], step) : src.strides[axis];
  if (size) to.offset += start * src.strides[axis];
}

// Replaces a size of -1, and checks that the number of elements stays.
void resolve_shape(const tm_tensor& src, Geometry& to) {
  int64_t elements = 1, known = 1, *unknown = nullptr;
  for (int i = 0; i < src.ndim; ++i) elements *= src.shape[i];
  bool valid = true, overflow = false;
  for (int64_t& size : std::span(to.shape, to.ndim)) {
    if (size == -1 && !unknown) {
      unknown = &size;
    } else {
      valid &= size >= 0;
      overflow |= __builtin_mul_overflow(known, size, &known);
    }
  }
  if (is_empty(to.ndim, to.shape)) {
    valid &= elements == 0 && !unknown;
  } else if (valid && overflow) {
    make_dense(to, src.itemsize);  // refuses it by name
  } else {
    valid = valid && (unknown ? elements % known == 0 : elements == known);
  }
  if (!valid) {
    refuse([&] {
      return "shape " + shape_text(src) + " cannot become " + tuple_text(to.shape, to.ndim);
    });
  }
  if (unknown) *unknown = elements / known;
}

bool is_contiguous(const tm_tensor& t) {
  if (is_empty(t.ndim, t.shape)) return true;
  int64_t dense = t.itemsize;
  for (int i = t.ndim; i-- > 0; dense *= t.shape[i]) {
    if (t.shape[i] != 1 && t.strides[i] != dense) return false;
  }
  return true;
}

// Strides for the new shape, each of whose axes must lie within one evenly spaced run.
void split_runs(const tm_tensor& src, Geometry& to) {
  struct Run {
    int64_t elements, stride;
  } runs[kDims];
  int count = 0;
  for (int i = 0; i < src.ndim; ++i) {
    if (src.shape[i] == 1) continue;
    const bool joins =
        count && runs[count - 1].stride == stride_times(src.strides[i], src.shape[i]);
    const int64_t outer = joins ? runs[--count].elements : 1;
    runs[count++] = {outer * src.shape[i], src.strides[i]};
  }
  Run run = runs[--count];
  for (int i = to.ndim; i-- > 0;) {
    if (run.elements == 1 && to.shape[i] > 1) run = runs[--count];
    if (run.elements % to.shape[i]) {
      refuse([&] {
        return "shape " + shape_text(src) + " with strides " + tuple_text(src.strides, src.ndim) +
               " needs a copy to become " + tuple_text(to.shape, to.ndim) +
               "; call tm_tensor_contiguous first";
      });
    }
    to.strides[i] = run.stride;
    run = {run.elements / to.shape[i], stride_times(run.stride, to.shape[i])};
  }
}

tm_status copy_to(const tm_tensor* src, tm_tensor* dst, void* base, int32_t kind,
                  const char* operation = __builtin_FUNCTION()) {
  const auto body = [&] {
    const tm_tensor& from = checked(src, "src");
    make_root(required(dst, "dst"), base, from.ndim, from.shape, from.itemsize, kind);
  };
  return guarded(body, operation);
}

}  // namespace

tm_status tm_tensor_init(tm_tensor* t, void* base, int32_t ndim, const int64_t* shape,
                         int64_t itemsize) {
  return guarded([&] {
    check_shape_argument(ndim, shape);
    check_range("itemsize", itemsize, 1, INT64_MAX);
    make_root(required(t, "t"), base, ndim, shape, itemsize, TM_TENSOR_RAW);
  });
}

[[gnu::flatten]] tm_status tm_tensor_view(const tm_tensor* src, tm_tensor* dst,
                                          const int64_t* start, const int64_t* shape,
                                          const int64_t* step) {
  return guarded([&] {
    const tm_tensor& from = checked(src, "src");
    if (from.ndim > 0) required(start, "start"), required(shape, "shape");
    Geometry to;
    to.ndim = from.ndim;
    to.offset = from.offset;
    for (int i = 0; i < from.ndim; ++i) {
      select_axis(from, i, start[i], shape[i], step ? step[i] : 1, to);
    }
    derive(from, required(dst, "dst"), to, TM_STEP_VIEW);
  });
}

tm_status tm_tensor_reshape(const tm_tensor* src, tm_tensor* dst, int32_t ndim,
                            const int64_t* shape) {
  return guarded([&] {
    const tm_tensor& from = checked(src, "src");
    check_shape_argument(ndim, shape);
    Geometry to{ndim, from.offset, {}, {}};
    std::copy_n(shape, ndim, to.shape);
    resolve_shape(from, to);
    if (std::equal(shape, shape + ndim, from.shape, from.shape + from.ndim)) {
      std::copy_n(from.strides, ndim, to.strides);
    } else if (is_contiguous(from)) {
      make_dense(to, from.itemsize);
    } else {
      split_runs(from, to);
    }
    derive(from, required(dst, "dst"), to, TM_STEP_RESHAPE, to.shape);
  });
}

tm_status tm_tensor_transpose(const tm_tensor* src, tm_tensor* dst, const int32_t* permutation) {
  return guarded([&] {
    const tm_tensor& from = checked(src, "src");
    if (from.ndim > 0) required(permutation, "permutation");
    Geometry to{from.ndim, from.offset, {}, {}};
    int64_t order[kDims];
    for (int i = 0; i < from.ndim; ++i) {
      const int64_t axis = order[i] = permutation[i] + (permutation[i] < 0 ? from.ndim : 0);
      if (axis < 0 || axis >= from.ndim || std::count(order, order + i, axis)) {
        refuse([&] {
          return tuple_text(permutation, from.ndim) + " is not a permutation of the axes of " +
                 shape_text(from);
        });
      }
      to.shape[i] = from.shape[axis];
      to.strides[i] = from.strides[axis];
    }
    derive(from, required(dst, "dst"), to, TM_STEP_TRANSPOSE, order);
  });
}

tm_status tm_tensor_clone(const tm_tensor* src, tm_tensor* dst, void* new_base) {
  return copy_to(src, dst, new_base, TM_TENSOR_CLONE);
}

tm_status tm_tensor_contiguous(const tm_tensor* src, tm_tensor* dst, void* new_base) {
  return copy_to(src, dst, new_base, TM_TENSOR_CONTIGUOUS);
}

tm_status tm_tensor_bounds(const tm_tensor* t, int64_t* first, int64_t* last) {
  return guarded([&] {
    if (find_bounds(checked(t, "t"), 0, required(first, "first"), required(last, "last"))) return;
    *first = 0;
    *last = -1;
  });
}

tm_view tm_view_of(const tm_tensor* t) {
  if (!t || !is_tensor(*t)) return {nullptr, 0, 0, 0, 0, -1, 0, nullptr, nullptr, nullptr};
  // A copy's steps still point into the original. Threads that share the copy may all find that,
  // so the repair is atomic, and only one of them writes.
  for (int i = 0; i < t->steps; ++i) {
    auto** values = const_cast<const int64_t**>(&t->history_[i].values);
    const int64_t* seen = __atomic_load_n(values, __ATOMIC_ACQUIRE);
    if (seen == t->values_[i]) continue;
    __atomic_compare_exchange_n(values, &seen, &t->values_[i][0], false, __ATOMIC_ACQ_REL,
                                __ATOMIC_ACQUIRE);
  }
  // Null data would name a logical storage, where a device's address 0 is meant.
  const bool at_zero = !t->base;
  const void* const data = at_zero ? reinterpret_cast<void*>(1) : t->base;
  // Built in the caller's memory: a copy would have to wait for these stores.
  return {data,    0,        0,        t->offset - at_zero, t->itemsize,
          t->ndim, t->steps, t->shape, t->strides,          t->history_};
}
