# One program for each test_*.cpp. It may use the C API and the layers beneath it.
add_library(tensormap_capi STATIC ${capi_sources})
target_link_libraries(tensormap_capi PUBLIC tensormap_core)

file(GLOB test_sources CONFIGURE_DEPENDS test_*.cpp)
if(NOT linux IN_LIST platform_folders)
  list(FILTER test_sources EXCLUDE REGEX test_many_cpus)
endif()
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

target_sources(test_foreign_call PRIVATE foreign_functions.c)
# Any compiler for x86-64 knows the calling convention of Windows.
if(processor STREQUAL x86_64 AND NOT WIN32)
  add_executable(test_windows_call test_foreign_call.cpp foreign_functions.c)
  target_compile_definitions(test_windows_call PRIVATE
    "FOREIGN=__attribute__((ms_abi))" FOREIGN_CONVENTION=Convention::by_position)
  target_link_libraries(test_windows_call PRIVATE tensormap_core)
  add_test(NAME test_windows_call COMMAND test_windows_call)
endif()
