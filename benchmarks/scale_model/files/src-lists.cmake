function(register_op library header op cost)
    string(MAKE_C_IDENTIFIER ${header} name)
    file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/ops/${name}.cpp "
#include <migraphx/register_op.hpp>
#include <${header}>
namespace migraphx {
MIGRAPHX_REGISTER_OP(${op}, \"${cost}\")
}
")
    target_sources(${library} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/ops/${name}.cpp)
endfunction()

add_library(migraphx SHARED @SOURCES@)
@OPERATORS@
target_include_directories(migraphx PUBLIC include op/builder/include ${CMAKE_CURRENT_BINARY_DIR}/include)
add_library(migraphx_all_targets INTERFACE)
target_link_libraries(migraphx_all_targets INTERFACE migraphx_ref)
foreach(folder onnx tf targets/ref driver)
    add_subdirectory(${folder})
endforeach()
if(MIGRAPHX_ENABLE_GPU)
    add_subdirectory(targets/gpu)
    target_link_libraries(migraphx_all_targets INTERFACE migraphx_gpu)
    add_dependencies(migraphx_all_targets migraphx-hiprtc-driver)
endif()
if(MIGRAPHX_ENABLE_PYTHON)
    add_subdirectory(py)
endif()
