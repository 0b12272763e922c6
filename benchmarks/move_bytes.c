/* The memory traffic of DivGrad with none of its arithmetic: three arrays read, two written. */
#include <stddef.h>
#include <stdint.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

void move_cached(const uint64_t* a, const uint64_t* b, const uint64_t* c, uint64_t* restrict x,
                 uint64_t* restrict y, size_t bytes) {
#pragma omp parallel for simd schedule(static)
  for (size_t i = 0; i < bytes / sizeof *a; ++i) {
    x[i] = a[i] ^ c[i];
    y[i] = b[i] ^ c[i];
  }
}

#ifdef __SSE2__
/* A cache line of each output at a time, so that the write-combining buffers fill. */
void move_streamed(const __m128i* a, const __m128i* b, const __m128i* c, __m128i* restrict x,
                   __m128i* restrict y, size_t bytes) {
#pragma omp parallel
  {
#pragma omp for schedule(static) nowait
    for (size_t line = 0; line < bytes / 64; ++line) {
      for (size_t i = 4 * line; i < 4 * line + 4; ++i) _mm_stream_si128(x + i, a[i] ^ c[i]);
      for (size_t i = 4 * line; i < 4 * line + 4; ++i) _mm_stream_si128(y + i, b[i] ^ c[i]);
    }
    _mm_sfence();
  }
}
#endif
