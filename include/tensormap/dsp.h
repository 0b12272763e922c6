/* What lets a program for the FT78NE or MT7004 build unedited. `tensormap info --dsp` puts it in
 * front of each source file, and has the linker start at __wrap_main; do not include it yourself.
 */
#ifndef TENSORMAP_DSP_H
#define TENSORMAP_DSP_H

#ifndef __linux__
#error "a program built with --dsp runs only on Linux"
#endif

#include <string.h>

#include "tensormap/div_grad.h"

#pragma GCC diagnostic ignored "-Wmain"
#ifdef __clang__
#pragma GCC diagnostic ignored "-Wmain-return-type"
#endif

#ifdef __FLT16_MAX__
__extension__ typedef _Float16 float16;
#else
typedef __fp16 float16;
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Runs `body` on each core of TENSORMAP_CORE_MASK, and gives the exit status. */
TM_API int tm_dsp_run(int (*body)(int, char**), int argc, char** argv, int returns_status);

/* Tells the next kernel which of its five arrays have elements of the wrong type, a bit for each.
 */
TM_API void tm_dsp_note_types(int wrong);

__attribute__((weak)) int tm_dsp_main_returns_int_;
int __real_main(int, char**);
__attribute__((weak)) int __wrap_main(int argc, char** argv) {
  return tm_dsp_run(__real_main, argc, argv, tm_dsp_main_returns_int_);
}

#ifdef __cplusplus
}
#else

/* What `void main()` leaves in the result's register means nothing, so its type must be known. The
 * words before `main` go to a declaration of ours, from which main then takes them. */
#define main(...) TM_DSP_MAIN_(__COUNTER__, __VA_ARGS__)
#define TM_DSP_MAIN_(n, ...) TM_DSP_NUMBERED_MAIN_(n, __VA_ARGS__)
#define TM_DSP_NUMBERED_MAIN_(n, ...)                                                              \
  tm_dsp_like_main_(void);                                                                         \
  __attribute__((constructor)) static void tm_dsp_note_main_##n(void) {                            \
    tm_dsp_main_returns_int_ = __builtin_types_compatible_p(__typeof__(tm_dsp_like_main_()), int); \
  }                                                                                                \
  __typeof__(tm_dsp_like_main_()) main(__VA_ARGS__)

#define TM_DSP_IS_(type, array) \
  __extension__ _Generic((array), type*: 1, const type*: 1, default: 0)
#define TM_DSP_NOT_HALF_(array) (TM_DSP_IS_(float, array) | TM_DSP_IS_(double, array))
#define TM_DSP_NOT_FLOAT_(array) (TM_DSP_IS_(float16, array) | TM_DSP_IS_(double, array))
#define TM_DSP_CALL_(kernel, wrong, a, b, c, d, e, ...)                                         \
  (tm_dsp_note_types(wrong(a) | wrong(b) << 1 | wrong(c) << 2 | wrong(d) << 3 | wrong(e) << 4), \
   kernel(a, b, c, d, e, __VA_ARGS__))
#define fp_div_grad_s(...) TM_DSP_CALL_(fp_div_grad_s, TM_DSP_NOT_FLOAT_, __VA_ARGS__)
#define fp_div_grad_p(...) TM_DSP_CALL_(fp_div_grad_p, TM_DSP_NOT_FLOAT_, __VA_ARGS__)
#define hp_div_grad_s(...) TM_DSP_CALL_(hp_div_grad_s, TM_DSP_NOT_HALF_, __VA_ARGS__)
#define hp_div_grad_p(...) TM_DSP_CALL_(hp_div_grad_p, TM_DSP_NOT_HALF_, __VA_ARGS__)

#endif
#endif
