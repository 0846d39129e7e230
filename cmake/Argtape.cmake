# Builds argtape's collectors with cargo, and defines:
#
#   argtape::device   the device half: <argtape_device.h>, and no dependency
#   argtape::host     the host half: <argtape_host.h>
#   argtape::kernel   <argtape.h> alone: the tensor descriptor and the dtype codes
#
# A half is built only if a target links it, and for the processor that the project's compiler builds for.
include_guard(GLOBAL)
cmake_policy(VERSION 3.18)

find_program(ARGTAPE_CARGO cargo HINTS "$ENV{HOME}/.cargo/bin" REQUIRED)
set(ARGTAPE_RUST_TARGET "" CACHE STRING "The Rust target, if the compiler's -dumpmachine does not tell it")
set(ARGTAPE_HOST_PROFILE release CACHE STRING "The host half's cargo profile: release or dev")
set(ARGTAPE_TARGET_DIR "${CMAKE_BINARY_DIR}/argtape" CACHE PATH "Where cargo builds")
get_filename_component(argtape_root "${CMAKE_CURRENT_LIST_DIR}" DIRECTORY)

add_library(argtape::kernel INTERFACE IMPORTED GLOBAL)
target_include_directories(argtape::kernel INTERFACE "${argtape_root}/crates/kernel/include")

# Sets `result` to the Rust target of a cross build, and to nothing in a native one.
function(argtape_rust_target result)
    set(${result} "${ARGTAPE_RUST_TARGET}" PARENT_SCOPE)
    set(compilers ${CMAKE_CXX_COMPILER} ${CMAKE_C_COMPILER})
    if(ARGTAPE_RUST_TARGET OR NOT compilers)
        return()
    endif()
    list(GET compilers 0 compiler)
    execute_process(COMMAND "${compiler}" -dumpmachine OUTPUT_VARIABLE machine ERROR_QUIET)
    if(machine MATCHES "^([^-]+)-.*linux" AND NOT CMAKE_MATCH_1 STREQUAL CMAKE_HOST_SYSTEM_PROCESSOR)
        set(${result} "${CMAKE_MATCH_1}-unknown-linux-gnu" PARENT_SCOPE)
    endif()
endfunction()

# One cargo call for each half: built together, they would share features, and so the standard library.
function(argtape_add_half half profile)
    argtape_rust_target(target)
    set(flags --locked --package argtape-capi-${half} --profile ${profile} --target-dir "${ARGTAPE_TARGET_DIR}")
    set(folder "${ARGTAPE_TARGET_DIR}")
    if(target)
        list(APPEND flags --target ${target})
        string(APPEND folder "/${target}")
    endif()
    # Cargo takes the rustc on the path, which may belong to another Rust than its own.
    set(environment "")
    get_filename_component(tools "${ARGTAPE_CARGO}" DIRECTORY)
    if(EXISTS "${tools}/rustc" AND NOT DEFINED ENV{RUSTC})
        list(APPEND environment "RUSTC=${tools}/rustc")
    endif()
    if(half STREQUAL "device")
        # Outlined atomics ask the C library which instructions the processor has.
        list(APPEND environment CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUSTFLAGS=-Ctarget-feature=-outline-atomics)
    endif()
    string(REGEX REPLACE "^dev$" "debug" profile_folder ${profile})
    set(library "${folder}/${profile_folder}/libargtape_capi_${half}.a")

    add_library(argtape::${half} STATIC IMPORTED GLOBAL)
    set_target_properties(argtape::${half} PROPERTIES IMPORTED_LOCATION "${library}")
    target_include_directories(argtape::${half} INTERFACE "${argtape_root}/crates/capi-${half}/include")
    target_link_libraries(argtape::${half} INTERFACE argtape::kernel ${ARGN})
    # Or a shared library would export Rust's own symbols, and take another Rust library's for them.
    target_link_options(argtape::${half} INTERFACE "LINKER:--exclude-libs,libargtape_capi_${half}.a")
    add_custom_target(argtape-${half}
        COMMAND "${CMAKE_COMMAND}" -E env ${environment} "${ARGTAPE_CARGO}" build ${flags}
        BYPRODUCTS "${library}"
        WORKING_DIRECTORY "${argtape_root}"
        USES_TERMINAL VERBATIM)
    add_dependencies(argtape::${half} argtape-${half})
endfunction()

argtape_add_half(device capi)
argtape_add_half(host ${ARGTAPE_HOST_PROFILE} pthread dl m)
