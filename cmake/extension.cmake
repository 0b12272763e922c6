# tensormap._native, the Python extension.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB_RECURSE binding_sources CONFIGURE_DEPENDS native/bindings/*.cpp)
nanobind_add_module(_native NB_STATIC FREE_THREADED NOMINSIZE NB_SUPPRESS_WARNINGS
                    ${binding_sources})
target_link_libraries(_native PRIVATE tensormap_core Python::NumPy)
install(TARGETS _native LIBRARY DESTINATION tensormap)
