// Casts between NumPy's numeric types. NumPy does not publish its own, which are C's conversions.
#pragma once

#include <cstdint>

namespace tensormap::fused {

// A type as NumPy describes it. The kind is one of "biufc".
struct Numeric {
  char kind;
  int64_t itemsize;
};

// Of adjacent elements. It raises the floating-point exceptions that NumPy's does.
using CastFunction = bool (*)(const char* from, char* to, int64_t count);

// Null from a complex to a real type, for which NumPy warns.
CastFunction find_cast(Numeric from, Numeric to);

// Whether the cast returns false for values out of range, because NumPy's result for those depends
// on their position in the array.
// C leaves it open. Only on x86-64, and with GCC or Microsoft's compiler, is it mostly one value.
constexpr bool cast_may_fail(Numeric from, Numeric to) {
#if defined(__x86_64__) && !defined(__APPLE__) && !defined(TENSORMAP_PORTABLE)
  return from.kind == 'f' && to.kind == 'u' && to.itemsize >= 4;
#else
  return from.kind == 'f' && (to.kind == 'u' || to.kind == 'i');
#endif
}

}  // namespace tensormap::fused
