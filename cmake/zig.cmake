# Builds with the Clang in PyPI's `ziglang`, which brings the headers and libraries of Windows and
# macOS. It is how tensormap is built on Windows, and how Linux builds for those two:
#
#   pip install ziglang
#   cmake -B build/zig -G Ninja --toolchain cmake/zig.cmake -DTENSORMAP_ZIG_TARGET=aarch64-macos
#
# TENSORMAP_ZIG is the path of `zig`. By default it is the one that Python finds.
set(TENSORMAP_ZIG_TARGET x86_64-windows-gnu CACHE STRING "As `zig cc -target` takes it")
if(NOT TENSORMAP_ZIG)
  find_program(Python_EXECUTABLE NAMES python python3 REQUIRED)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -X utf8 -c "import ziglang; print(ziglang.__path__[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ENCODING UTF8
    COMMAND_ERROR_IS_FATAL ANY)
  find_program(TENSORMAP_ZIG zig PATHS ${folder} NO_DEFAULT_PATH REQUIRED)
endif()
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES TENSORMAP_ZIG TENSORMAP_ZIG_TARGET)

if(NOT CMAKE_HOST_WIN32)
  string(REGEX MATCH "^[^-]+" CMAKE_SYSTEM_PROCESSOR ${TENSORMAP_ZIG_TARGET})
  if(TENSORMAP_ZIG_TARGET MATCHES "-macos")
    set(CMAKE_SYSTEM_NAME Darwin)
  else()
    set(CMAKE_SYSTEM_NAME Windows)
  endif()
endif()

# Without a target, Zig would use every instruction of the CPU that it runs on.
set(CMAKE_C_COMPILER ${TENSORMAP_ZIG} cc -target ${TENSORMAP_ZIG_TARGET})
set(CMAKE_CXX_COMPILER ${TENSORMAP_ZIG} c++ -target ${TENSORMAP_ZIG_TARGET})
# Zig takes minutes to build its C++ library, once for each set of these options. So CMake's own
# checks get them too.
set(CMAKE_C_FLAGS_INIT "-O3 -s")
set(CMAKE_CXX_FLAGS_INIT "-O3 -s")
set(CMAKE_AR ${TENSORMAP_ZIG} CACHE FILEPATH "")
set(CMAKE_USER_MAKE_RULES_OVERRIDE ${CMAKE_CURRENT_LIST_DIR}/zig-rules.cmake)
