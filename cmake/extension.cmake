# tensormap._native, the Python extension.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)
if(WIN32 AND NB_FREE_THREADED)
  add_compile_definitions(Py_GIL_DISABLED=1)  # there, one pyconfig.h serves both kinds of Python
endif()

file(GLOB_RECURSE binding_sources CONFIGURE_DEPENDS native/bindings/*.cpp)
nanobind_add_module(_native NB_STATIC FREE_THREADED NOMINSIZE NB_SUPPRESS_WARNINGS
                    ${binding_sources})
target_link_libraries(_native PRIVATE tensormap_core Python::NumPy)
if(TENSORMAP_SANITIZE)
  # Such a build is for one short run of tests, so the compiler's time is what counts.
  target_compile_options(_native PRIVATE -O0)
  target_precompile_headers(_native PRIVATE <nanobind/nanobind.h> <algorithm> <atomic> <chrono>
    <condition_variable> <functional> <memory> <mutex> <optional> <ranges> <span> <string> <thread>
    <unordered_map> <vector>)
endif()
install(TARGETS _native LIBRARY DESTINATION tensormap)
