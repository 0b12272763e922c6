# find_package(tensormap) defines the target tensormap::tensormap. Paths are relative to this
# file, since a wheel may be installed anywhere.
get_filename_component(_tensormap_root "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
if(NOT TARGET tensormap::tensormap)
  add_library(tensormap::tensormap SHARED IMPORTED)
  set_target_properties(tensormap::tensormap PROPERTIES
    IMPORTED_LOCATION "${_tensormap_root}/lib/libtensormap.so"
    IMPORTED_SONAME libtensormap.so
    INTERFACE_INCLUDE_DIRECTORIES "${_tensormap_root}/include")
endif()
unset(_tensormap_root)
