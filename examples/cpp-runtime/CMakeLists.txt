cmake_minimum_required(VERSION 3.18)
project(tiny_runtime C CXX)

set(CMAKE_CXX_STANDARD 17)
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion)
# With no fused multiply-add, a kernel gives the same bits on the chip as in a replay.
add_compile_options(-ffp-contract=off)
find_package(Threads REQUIRED)
include(../../cmake/Argtape.cmake)

add_executable(tiny-host host.cpp chip.cpp record_host.cpp)
target_link_libraries(tiny-host PRIVATE argtape::host)

add_executable(tiny-device device.cpp record_device.cpp)
target_link_libraries(tiny-device PRIVATE argtape::device Threads::Threads ${CMAKE_DL_LIBS})

# What runs on the chip, and so all that a cross build needs.
add_custom_target(device-side DEPENDS tiny-device matmul scale row_sum)

foreach(kernel matmul scale row_sum)
    add_library(${kernel} MODULE kernels/${kernel}.c)
    set_target_properties(${kernel} PROPERTIES PREFIX "")
    target_link_libraries(${kernel} PRIVATE argtape::kernel)
endforeach()
