cmake_minimum_required(VERSION 3.18)
project(tiny_runtime C CXX)

set(CMAKE_CXX_STANDARD 17)
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion)
find_package(Threads REQUIRED)
include(../../cmake/Argtape.cmake)

add_executable(tiny-host host.cpp chip.cpp record_host.cpp)
target_link_libraries(tiny-host PRIVATE argtape::host)

add_executable(tiny-device device.cpp record_device.cpp)
target_link_libraries(tiny-device PRIVATE argtape::device Threads::Threads ${CMAKE_DL_LIBS})

foreach(kernel matmul scale row_sum)
    add_library(${kernel} MODULE kernels/${kernel}.c)
    set_target_properties(${kernel} PROPERTIES PREFIX "")
    target_link_libraries(${kernel} PRIVATE argtape::kernel)
endforeach()
