# Adds the kernels to tensormap_core.
file(GLOB kernel_sources CONFIGURE_DEPENDS *.cpp fused/*.cpp)
target_sources(tensormap_core PRIVATE ${kernel_sources})
# NumPy rounds a product before it adds to it.
set_source_files_properties(fused/arithmetic.cpp TARGET_DIRECTORY tensormap_core
                            PROPERTIES COMPILE_OPTIONS "-ffp-contract=off;-Wno-psabi")

# Compiles simd/loops.cpp as tensormap::kernels::<name>_loops, with the flags that follow the name.
function(tensormap_add_loops name)
  add_library(tensormap_${name} OBJECT ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/simd/loops.cpp)
  target_link_libraries(tensormap_${name} PRIVATE tensormap_options)
  target_compile_definitions(tensormap_${name} PRIVATE TENSORMAP_LOOPS=${name}_loops)
  # An unasked fused multiply-add would break the compensated sums. No vector crosses the file's
  # boundary, so notes about the calling convention of vectors do not apply.
  target_compile_options(tensormap_${name} PRIVATE -ffp-contract=off -Wno-psabi ${ARGN}
    $<$<CXX_COMPILER_ID:GNU>:-fno-unswitch-loops -fno-split-loops -fno-split-paths>)
  if(TENSORMAP_SANITIZE)
    target_compile_options(tensormap_${name} PRIVATE -O0 -DTENSORMAP_SANITIZED
      $<$<CXX_COMPILER_ID:GNU>:--param=asan-instrumentation-with-call-threshold=0>)
  endif()
endfunction()

tensormap_add_loops(baseline)
target_sources(tensormap_core PRIVATE $<TARGET_OBJECTS:tensormap_baseline>)
if(processor MATCHES "^(x86_64|amd64|AMD64)$")
  tensormap_add_loops(avx2 -DTENSORMAP_AVX2 -mavx2 -mfma -mf16c)
  tensormap_add_loops(avx512 -DTENSORMAP_AVX512
    -mavx512f -mavx512bw -mavx512dq -mavx512vl -mf16c)
  target_sources(tensormap_core PRIVATE
    $<TARGET_OBJECTS:tensormap_avx2> $<TARGET_OBJECTS:tensormap_avx512>)
elseif(processor MATCHES "^(aarch64|arm64|ARM64)$")
  tensormap_add_loops(neon -DTENSORMAP_NEON)
  target_sources(tensormap_core PRIVATE $<TARGET_OBJECTS:tensormap_neon>)
endif()
