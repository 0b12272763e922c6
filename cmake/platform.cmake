# The platform layer. Each of its parts comes from the first of these folders that has it.
if(WIN32)
  set(platform_folders windows portable)
elseif(CMAKE_SYSTEM_NAME STREQUAL Linux AND NOT TENSORMAP_PORTABLE)
  set(platform_folders linux posix portable)
else()
  set(platform_folders posix portable)
endif()
foreach(folder ${platform_folders})
  file(GLOB sources CONFIGURE_DEPENDS native/platform/${folder}/*.cpp)
  foreach(source ${sources})
    cmake_path(GET source STEM part)
    if(NOT platform_source_${part})
      set(platform_source_${part} ${source})
      list(APPEND platform_sources ${source})
    endif()
  endforeach()
endforeach()

if(TENSORMAP_PORTABLE)
  target_compile_definitions(tensormap_options INTERFACE TENSORMAP_PORTABLE)
endif()

if(WIN32)
  if(NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang OR MSVC)
    message(FATAL_ERROR "On Windows tensormap needs Clang with its usual options, not cl or "
      "clang-cl. Configure with `-G Ninja --toolchain cmake/zig.cmake` after `pip install ziglang`.")
  endif()
  target_compile_definitions(tensormap_options INTERFACE
    _CRT_SECURE_NO_WARNINGS NOMINMAX WIN32_LEAN_AND_MEAN)
  if(NOT MINGW)
    # Microsoft's runtime has no 128-bit division.
    execute_process(COMMAND ${CMAKE_CXX_COMPILER} --rtlib=compiler-rt -print-libgcc-file-name
                    OUTPUT_VARIABLE compiler_runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
    cmake_path(SET compiler_runtime "${compiler_runtime}")
  endif()
endif()

# The processor that the code is for. On macOS that need not be the one that builds it.
set(processor ${CMAKE_SYSTEM_PROCESSOR})
if(APPLE AND CMAKE_OSX_ARCHITECTURES MATCHES ";")
  message(FATAL_ERROR "tensormap builds for one processor at a time, not ${CMAKE_OSX_ARCHITECTURES}")
elseif(APPLE AND CMAKE_OSX_ARCHITECTURES)
  set(processor ${CMAKE_OSX_ARCHITECTURES})
endif()
