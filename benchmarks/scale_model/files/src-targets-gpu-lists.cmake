file(GLOB device CONFIGURE_DEPENDS device/*.cpp)
add_library(migraphx_device SHARED ${device})
target_include_directories(migraphx_device PUBLIC include PRIVATE device/include)
target_link_libraries(migraphx_device PUBLIC migraphx)

file(GLOB jit CONFIGURE_DEPENDS jit/*.cpp)
add_library(migraphx_gpu SHARED @SOURCES@ ${jit})
target_include_directories(migraphx_gpu PUBLIC include)
target_link_libraries(migraphx_gpu PUBLIC migraphx PRIVATE migraphx_device)

add_executable(migraphx-hiprtc-driver hiprtc/main.cpp)
target_link_libraries(migraphx-hiprtc-driver PRIVATE migraphx_gpu)
