# libtensormap, the whole C API.
file(GLOB_RECURSE capi_sources CONFIGURE_DEPENDS native/capi/*.cpp)
list(REMOVE_ITEM capi_sources ${map_sources})
add_library(tensormap SHARED ${capi_sources} $<TARGET_OBJECTS:tensormap_map>)
add_library(tensormap::tensormap ALIAS tensormap)
target_link_libraries(tensormap PRIVATE tensormap_core)
target_include_directories(tensormap PUBLIC include)
# Hidden visibility alone would still export the standard library's templates.
set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
target_link_options(tensormap PRIVATE LINKER:--version-script=${exports})
set_target_properties(tensormap PROPERTIES LINK_DEPENDS ${exports})

install(TARGETS tensormap LIBRARY DESTINATION ${install_root}/lib)
