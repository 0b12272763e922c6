# For zig.cmake: the changes to CMake's rules that a toolchain file is read too early to make.
foreach(language C CXX)
  # The archiver is a command of `zig`.
  set(CMAKE_${language}_CREATE_STATIC_LIBRARY "<CMAKE_AR> ar rcs <TARGET> <OBJECTS>")
  set(CMAKE_${language}_LINKER_DEPFILE_SUPPORTED FALSE)
endforeach()

# Zig's linker for macOS makes no bundles, and does not read nanobind's file of the symbols that
# Python defines. CMake already lets an extension leave those open.
function(tensormap_drop_symbol_file)
  if(TARGET _native)
    get_target_property(options _native LINK_OPTIONS)
    list(FILTER options EXCLUDE REGEX "^-Wl,@")
    set_target_properties(_native PROPERTIES LINK_OPTIONS "${options}")
  endif()
endfunction()
if(APPLE)
  set(CMAKE_SHARED_MODULE_CREATE_CXX_FLAGS -shared)
  cmake_language(DEFER CALL tensormap_drop_symbol_file)
endif()
