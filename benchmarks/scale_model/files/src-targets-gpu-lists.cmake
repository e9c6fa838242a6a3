file(GLOB device CONFIGURE_DEPENDS device/*.cpp)
add_library(migraphx_device SHARED ${device})
target_include_directories(migraphx_device PUBLIC include PRIVATE device/include)
target_link_libraries(migraphx_device PUBLIC migraphx)

file(GLOB kernels CONFIGURE_DEPENDS kernels/include/migraphx/kernels/*.hpp)
add_library(embed_lib_migraphx_kernels STATIC)
set_target_properties(embed_lib_migraphx_kernels PROPERTIES LINKER_LANGUAGE CXX)
foreach(kernel ${kernels})
    get_filename_component(name ${kernel} NAME)
    add_custom_command(OUTPUT ${name}.o DEPENDS ${kernel}
        COMMAND ld -r -z noexecstack --format=binary -o ${name}.o ${kernel})
    target_sources(embed_lib_migraphx_kernels PRIVATE ${name}.o)
endforeach()

file(GLOB jit CONFIGURE_DEPENDS jit/*.cpp)
add_library(migraphx_gpu SHARED @SOURCES@ ${jit})
@OPERATORS@
target_include_directories(migraphx_gpu PUBLIC include)
target_link_libraries(migraphx_gpu PUBLIC migraphx PRIVATE migraphx_device embed_lib_migraphx_kernels)

add_executable(migraphx-hiprtc-driver hiprtc/main.cpp)
target_link_libraries(migraphx-hiprtc-driver PRIVATE migraphx_gpu)
