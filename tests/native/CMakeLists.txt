# One program for each test_*.cpp. It may use the C API and the layers beneath it.
add_library(tensormap_capi STATIC ${capi_sources})
target_link_libraries(tensormap_capi PUBLIC tensormap_core)

file(GLOB test_sources CONFIGURE_DEPENDS test_*.cpp)
foreach(source ${test_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  if(name MATCHES "^test_(index|map|map_api|overlap)$")  # these show that the map stands alone
    target_link_libraries(${name} PRIVATE tensormap_options tensormap::map Threads::Threads)
  else()
    target_link_libraries(${name} PRIVATE tensormap_capi)
  endif()
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300)
endforeach()
