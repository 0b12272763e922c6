# Cross-compiles for 64-bit Arm, and runs the tests under qemu. On Debian it needs the packages
# g++-aarch64-linux-gnu and qemu-user:
#
#   cmake -B build/aarch64 --toolchain cmake/aarch64.cmake -DTENSORMAP_TESTS=ON
#   cmake --build build/aarch64 && ctest --test-dir build/aarch64
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L /usr/aarch64-linux-gnu)
