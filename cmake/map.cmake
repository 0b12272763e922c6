# tensormap::map: views, tensors and the map, with their C API, as a static library with no threads.
file(GLOB map_sources CONFIGURE_DEPENDS native/layout/*.cpp native/map/*.cpp)
list(APPEND map_sources ${platform_source_pages})
foreach(name error guard map tensor view)
  list(APPEND map_sources ${PROJECT_SOURCE_DIR}/native/capi/${name}.cpp)
endforeach()
add_library(tensormap_map STATIC ${map_sources})
add_library(tensormap::map ALIAS tensormap_map)
target_link_libraries(tensormap_map PRIVATE tensormap_options)
target_include_directories(tensormap_map PUBLIC include)

# A project in C alone links with the C compiler, which leaves out the C++ library.
set(cxx_libraries ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(REMOVE_ITEM cxx_libraries ${CMAKE_C_IMPLICIT_LINK_LIBRARIES})
if(TENSORMAP_ZIG)
  set(cxx_libraries c++)  # Zig builds it on demand, in a cache
endif()
target_link_libraries(tensormap_map INTERFACE ${cxx_libraries} ${compiler_runtime})

# In a wheel, everything goes inside the Python package.
if(TENSORMAP_PYTHON)
  set(install_root tensormap)
else()
  set(install_root .)
endif()
install(TARGETS tensormap_map ARCHIVE DESTINATION ${install_root}/lib)
install(DIRECTORY include/tensormap DESTINATION ${install_root}/include)

include(CMakePackageConfigHelpers)
set(map_file ${CMAKE_STATIC_LIBRARY_PREFIX}tensormap_map${CMAKE_STATIC_LIBRARY_SUFFIX})
configure_file(cmake/tensormap-config.cmake.in tensormap-config.cmake @ONLY)
write_basic_package_version_file(tensormap-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tensormap-config.cmake
              ${PROJECT_BINARY_DIR}/tensormap-config-version.cmake
        DESTINATION ${install_root}/lib/cmake/tensormap)
