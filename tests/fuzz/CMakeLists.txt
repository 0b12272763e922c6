# The fuzz target, which needs Clang. tests/fuzz/run builds and starts it.
cmake_minimum_required(VERSION 3.21)
project(tensormap_fuzz LANGUAGES CXX)

set(root ${CMAKE_CURRENT_SOURCE_DIR}/../..)
file(GLOB sources CONFIGURE_DEPENDS ${root}/native/layout/*.cpp ${root}/native/map/*.cpp
  ${root}/native/platform/linux/pages.cpp)
foreach(name error guard map tensor view)
  list(APPEND sources ${root}/native/capi/${name}.cpp)
endforeach()

add_executable(fuzz fuzz_views_and_map.cpp ${sources})
target_compile_features(fuzz PRIVATE cxx_std_20)
target_include_directories(fuzz PRIVATE ${root}/native ${root}/include ${root}/tests/native)
target_compile_options(fuzz PRIVATE -O1 -gline-tables-only -fsanitize=fuzzer,address,undefined
                                    -fno-sanitize-recover=all)
target_link_options(fuzz PRIVATE -fsanitize=fuzzer,address,undefined)
