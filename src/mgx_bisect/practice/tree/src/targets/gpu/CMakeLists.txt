# This asks for each package that MIGraphX has asked for since 2024, and calls HIP for real.
list(APPEND CMAKE_PREFIX_PATH /opt/rocm $ENV{ROCM_PATH})
foreach(PACKAGE hip hiprtc hsa-runtime64 miopen rocblas hipblaslt hipblas)
    find_package(${PACKAGE} REQUIRED)
endforeach()
if(NOT GPU_TARGETS)
    message(FATAL_ERROR "Set GPU_TARGETS to the architecture to build for")
endif()

# Options of a whole build must not make this check find what is not there.
include(CheckLibraryExists)
check_library_exists(MIOpen miopenFindSolutions "" HAS_FIND_API)
check_library_exists(MIOpen miopenNeverDefined "" HAS_UNDEFINED_API)
if(NOT HAS_FIND_API OR HAS_UNDEFINED_API)
    message(FATAL_ERROR "Cannot tell what MIOpen defines")
endif()

add_library(migraphx_device SHARED device/contiguous.cpp)
target_link_libraries(migraphx_device PUBLIC migraphx PRIVATE hip::device)
target_include_directories(migraphx_device PUBLIC include)

# Each header for kernels becomes an object that holds its text.
file(GLOB KERNEL_HEADERS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS kernels/*.hpp)
add_library(embed_lib_migraphx_kernels STATIC)
set_target_properties(embed_lib_migraphx_kernels PROPERTIES LINKER_LANGUAGE CXX)
foreach(HEADER ${KERNEL_HEADERS})
    get_filename_component(STEM ${HEADER} NAME_WE)
    set(OBJECT ${CMAKE_CURRENT_BINARY_DIR}/${STEM}.hpp.o)
    add_custom_command(OUTPUT ${OBJECT} DEPENDS ${HEADER}
        COMMAND ld -r -z noexecstack --format=binary -o ${OBJECT} ${HEADER}
        WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
    target_sources(embed_lib_migraphx_kernels PRIVATE ${OBJECT})
endforeach()

add_library(migraphx_gpu SHARED kernel.cpp mlir.cpp target.cpp)
set_soversion(migraphx_gpu)
target_include_directories(migraphx_gpu PUBLIC include)
target_compile_definitions(migraphx_gpu PUBLIC MIGRAPHX_USE_ROCBLAS=1 MIGRAPHX_GPU_CONTEXT=1)
target_link_libraries(migraphx_gpu
    PUBLIC migraphx hip::host hiprtc::hiprtc MIOpen roc::rocblas roc::hipblaslt
    PRIVATE migraphx_device embed_lib_migraphx_kernels hsa-runtime64::hsa-runtime64
)

option(MIGRAPHX_ENABLE_MLIR "Fuse products with the stand-in for rocMLIR" On)
if(MIGRAPHX_ENABLE_MLIR)
    target_compile_definitions(migraphx_gpu PRIVATE MIGRAPHX_MLIR)
    target_include_directories(migraphx_gpu PRIVATE mlir)
endif()

add_executable(migraphx-hiprtc-driver hiprtc_driver.cpp)
target_link_libraries(migraphx-hiprtc-driver PRIVATE migraphx_gpu)

# As in MIGraphX, the sources of whatever uses every target then wait for this program.
target_link_libraries(migraphx_all_targets INTERFACE migraphx_gpu)
add_dependencies(migraphx_all_targets migraphx-hiprtc-driver)
