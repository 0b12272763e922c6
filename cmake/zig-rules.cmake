# For zig.cmake: the changes to CMake's rules that a toolchain file is read too early to make.
foreach(language C CXX)
  # The archiver is a command of `zig`.
  set(CMAKE_${language}_CREATE_STATIC_LIBRARY "<CMAKE_AR> ar rcs <TARGET> <OBJECTS>")
  set(CMAKE_${language}_LINKER_DEPFILE_SUPPORTED FALSE)
endforeach()
