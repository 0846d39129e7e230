# Both halves in one shared library, as in a simulator whose device is a thread of the host.
cmake_minimum_required(VERSION 3.18)
project(argtape_tests C)

set(CMAKE_C_STANDARD 11)
add_compile_options(-Wall -Wextra -Wpedantic -Wconversion)
include(../../cmake/Argtape.cmake)

add_library(both SHARED both.c released.c)
target_link_libraries(both PRIVATE argtape::device argtape::host)
target_link_options(both PRIVATE LINKER:-z,defs,--strip-debug)
