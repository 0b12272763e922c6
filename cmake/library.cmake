# libtensormap and its headers. In a wheel they go inside the Python package.
if(TENSORMAP_PYTHON)
  set(install_root tensormap)
else()
  set(install_root .)
endif()

file(GLOB capi_sources CONFIGURE_DEPENDS native/capi/*.cpp)
add_library(tensormap SHARED ${capi_sources})
target_link_libraries(tensormap PRIVATE tensormap_core)

install(TARGETS tensormap LIBRARY DESTINATION ${install_root}/lib)
install(DIRECTORY include/tensormap DESTINATION ${install_root}/include)
