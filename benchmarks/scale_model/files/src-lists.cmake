function(register_op header cost)
    string(MAKE_C_IDENTIFIER ${header} name)
    get_filename_component(op ${header} NAME_WE)
    file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/ops/${name}.cpp "
#include <migraphx/register_op.hpp>
#include <${header}>
namespace migraphx {
COST(cost_${op}, \"${cost}\")
MIGRAPHX_REGISTER_OP(${op})
}
")
    target_sources(migraphx PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/ops/${name}.cpp)
endfunction()

add_library(migraphx SHARED @SOURCES@)
@OPERATORS@
target_include_directories(migraphx PUBLIC include op/builder/include ${CMAKE_CURRENT_BINARY_DIR}/include)
foreach(folder onnx tf targets/ref driver)
    add_subdirectory(${folder})
endforeach()
if(MIGRAPHX_ENABLE_GPU)
    add_subdirectory(targets/gpu)
    add_dependencies(driver migraphx_gpu)
endif()
