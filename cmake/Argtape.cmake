# Builds argtape's collectors with cargo, and defines:
#
#   argtape::device   the device half: <argtape_device.h>, and no dependency
#   argtape::host     the host half: <argtape_host.h>
#   argtape::kernel   <argtape.h> alone: the tensor descriptor and the dtype codes
#
# A half is built only if a target links it.
include_guard(GLOBAL)
cmake_policy(VERSION 3.18)

find_program(ARGTAPE_CARGO cargo HINTS "$ENV{HOME}/.cargo/bin" REQUIRED)
set(ARGTAPE_DEVICE_TARGET "" CACHE STRING "The device's Rust target, if it is not this machine's")
set(ARGTAPE_HOST_PROFILE release CACHE STRING "The host half's cargo profile: release or dev")
set(ARGTAPE_TARGET_DIR "${CMAKE_BINARY_DIR}/argtape" CACHE PATH "Where cargo builds")
get_filename_component(argtape_root "${CMAKE_CURRENT_LIST_DIR}" DIRECTORY)

add_library(argtape::kernel INTERFACE IMPORTED GLOBAL)
target_include_directories(argtape::kernel INTERFACE "${argtape_root}/crates/kernel/include")

# One cargo call for each half: built together, they would share features, and so the standard library.
function(argtape_add_half half profile target)
    set(flags --locked --package argtape-capi-${half} --profile ${profile} --target-dir "${ARGTAPE_TARGET_DIR}")
    set(folder "${ARGTAPE_TARGET_DIR}")
    if(target)
        list(APPEND flags --target ${target})
        string(APPEND folder "/${target}")
    endif()
    if(half STREQUAL device)
        # Outlined atomics ask the C library which instructions the processor has.
        set(environment CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUSTFLAGS=-Ctarget-feature=-outline-atomics)
    endif()
    string(REGEX REPLACE "^dev$" "debug" profile_folder ${profile})
    set(library "${folder}/${profile_folder}/libargtape_capi_${half}.a")

    add_library(argtape::${half} STATIC IMPORTED GLOBAL)
    set_target_properties(argtape::${half} PROPERTIES IMPORTED_LOCATION "${library}")
    target_include_directories(argtape::${half} INTERFACE "${argtape_root}/crates/capi-${half}/include")
    target_link_libraries(argtape::${half} INTERFACE argtape::kernel ${ARGN})
    add_custom_target(argtape-${half}
        COMMAND "${CMAKE_COMMAND}" -E env ${environment} "${ARGTAPE_CARGO}" build ${flags}
        BYPRODUCTS "${library}"
        WORKING_DIRECTORY "${argtape_root}"
        USES_TERMINAL VERBATIM)
    add_dependencies(argtape::${half} argtape-${half})
endfunction()

argtape_add_half(device capi "${ARGTAPE_DEVICE_TARGET}")
argtape_add_half(host ${ARGTAPE_HOST_PROFILE} "" pthread dl m)
