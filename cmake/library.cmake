# libtensormap and its headers. In a wheel they go inside the Python package.
if(TENSORMAP_PYTHON)
  set(install_root tensormap)
else()
  set(install_root .)
endif()

file(GLOB capi_sources CONFIGURE_DEPENDS native/capi/*.cpp)
add_library(tensormap SHARED ${capi_sources})
target_link_libraries(tensormap PRIVATE tensormap_core)
# Hidden visibility alone would still export the standard library's templates.
set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
target_link_options(tensormap PRIVATE LINKER:--version-script=${exports})
set_target_properties(tensormap PROPERTIES LINK_DEPENDS ${exports})

install(TARGETS tensormap LIBRARY DESTINATION ${install_root}/lib)
install(DIRECTORY include/tensormap DESTINATION ${install_root}/include)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(tensormap-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/tensormap-config.cmake
              ${CMAKE_CURRENT_BINARY_DIR}/tensormap-config-version.cmake
        DESTINATION ${install_root}/lib/cmake/tensormap)
