cmake_minimum_required(VERSION 3.21)

file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(tensormap VERSION ${version} LANGUAGES C CXX)

option(TENSORMAP_PYTHON "Build the Python extension" OFF)
option(TENSORMAP_MAP_ONLY "Build only tensormap::map, which needs no threads" OFF)
option(TENSORMAP_TESTS "Build the native tests" OFF)
option(TENSORMAP_PORTABLE "On Linux, build the code that macOS takes, to test it" OFF)
option(TENSORMAP_WERROR "Treat warnings as errors" OFF)
set(TENSORMAP_SANITIZE "" CACHE STRING "Sanitizers, as -fsanitize takes them")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

if(TENSORMAP_SANITIZE)
  add_compile_options(-fsanitize=${TENSORMAP_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -g1 -UNDEBUG)
  add_link_options(-fsanitize=${TENSORMAP_SANITIZE})
endif()

# What every target of ours compiles with.
add_library(tensormap_options INTERFACE)
target_include_directories(tensormap_options INTERFACE native include)
target_compile_definitions(tensormap_options INTERFACE TENSORMAP_VERSION="${PROJECT_VERSION}")
target_compile_options(tensormap_options INTERFACE
  -Wall -Wextra -Wshadow $<$<BOOL:${TENSORMAP_WERROR}>:-Werror>)

include(cmake/platform.cmake)
include(cmake/map.cmake)
if(TENSORMAP_MAP_ONLY)
  return()
endif()
find_package(Threads REQUIRED)

# The layers, with no Python in them. The library and the extension each link their own copy.
file(GLOB core_sources CONFIGURE_DEPENDS native/scheduler/*.cpp)
list(APPEND core_sources ${platform_sources})
list(REMOVE_ITEM core_sources ${map_sources})
add_library(tensormap_core STATIC ${core_sources})
target_link_libraries(tensormap_core PUBLIC tensormap_options tensormap_map Threads::Threads)
add_subdirectory(native/kernels)

include(cmake/library.cmake)
if(TENSORMAP_PYTHON)
  include(cmake/extension.cmake)
endif()
if(TENSORMAP_TESTS)
  enable_testing()
  add_subdirectory(tests/native)
endif()
