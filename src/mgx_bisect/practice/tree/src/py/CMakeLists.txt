add_library(migraphx_py SHARED py_loader.cpp)
target_link_libraries(migraphx_py PRIVATE migraphx)

set(PYBIND11_NOPYTHON On)
find_package(pybind11 QUIET)
if(NOT pybind11_FOUND)
    message(STATUS "pybind11 not found: no Python module will be built")
    return()
endif()

function(add_python_module VERSION CONFIG)
    execute_process(COMMAND ${CONFIG} --includes
        OUTPUT_VARIABLE INCLUDES RESULT_VARIABLE FAILED ERROR_QUIET)
    # A version manager's shim is on PATH even when its Python is not the selected one.
    if(FAILED)
        return()
    endif()
    execute_process(COMMAND ${CONFIG} --extension-suffix
        OUTPUT_VARIABLE SUFFIX OUTPUT_STRIP_TRAILING_WHITESPACE)
    separate_arguments(INCLUDES UNIX_COMMAND "${INCLUDES}")

    set(TARGET migraphx_pybind_${VERSION})
    add_library(${TARGET} MODULE migraphx_py.cpp)
    set_target_properties(${TARGET} PROPERTIES
        OUTPUT_NAME migraphx PREFIX "" SUFFIX ${SUFFIX} CXX_VISIBILITY_PRESET hidden)
    target_compile_options(${TARGET} PRIVATE ${INCLUDES})
    target_link_libraries(${TARGET}
        PRIVATE migraphx_onnx migraphx_tf migraphx_all_targets pybind11::pybind11)

    add_library(migraphx_py_${VERSION} SHARED py_loader.cpp)
    target_link_libraries(migraphx_py_${VERSION} PRIVATE migraphx)
    add_dependencies(migraphx_py ${TARGET} migraphx_py_${VERSION})
    message(STATUS "Python ${VERSION} found")
endfunction()

foreach(VERSION 3.8 3.9 3.10 3.11 3.12 3.13 3.14)
    find_program(PYTHON_CONFIG_${VERSION} python${VERSION}-config)
    if(PYTHON_CONFIG_${VERSION})
        add_python_module(${VERSION} ${PYTHON_CONFIG_${VERSION}})
    endif()
endforeach()
