function(set_soversion TARGET)
    set_target_properties(${TARGET} PROPERTIES
        VERSION ${MIGRAPHX_SO_VERSION}.0
        SOVERSION ${MIGRAPHX_SO_VERSION}
    )
endfunction()

function(register_migraphx_ops)
    foreach(OP ${ARGN})
        set(SOURCE ${CMAKE_CURRENT_BINARY_DIR}/ops/migraphx_op_${OP}_hpp.cpp)
        configure_file(register_op.cpp.in ${SOURCE} @ONLY)
        target_sources(migraphx PRIVATE ${SOURCE})
    endforeach()
endfunction()

# Generates a source from a protocol's file as the build runs, as protoc would.
function(add_protocol NAME)
    set(PROTOCOL ${CMAKE_CURRENT_SOURCE_DIR}/${NAME}/${NAME}.proto)
    add_custom_command(OUTPUT ${NAME}.pb.cc DEPENDS ${PROTOCOL}
        COMMAND ${CMAKE_COMMAND} -E copy ${PROTOCOL} ${NAME}.pb.cc)
    add_library(${NAME}-proto STATIC ${NAME}.pb.cc)
    set_target_properties(${NAME}-proto PROPERTIES POSITION_INDEPENDENT_CODE On)
endfunction()

configure_file(version.h.in include/migraphx/version.h @ONLY)

add_library(migraphx SHARED
    dead_code_elimination.cpp
    eliminate_common_subexpression.cpp
    eliminate_contiguous.cpp
    eliminate_identity.cpp
    fuse_pointwise.cpp
    generate.cpp
    make_op.cpp
    module.cpp
    pass_manager.cpp
    program.cpp
    register_op.cpp
    register_target.cpp
    rewrite_sub.cpp
    shape.cpp
    simplify_algebra.cpp
    simplify_reshapes.cpp
)
register_migraphx_ops(
    abs
    add
    contiguous
    div
    identity
    mul
    multibroadcast
    neg
    reduce_sum
    relu
    reshape
    sub
    transpose
)
set_soversion(migraphx)
target_include_directories(migraphx PUBLIC include ${CMAKE_CURRENT_BINARY_DIR}/include)
target_compile_definitions(migraphx PUBLIC MIGRAPHX_HAS_EXECUTORS=0)
target_link_libraries(migraphx PRIVATE ${CMAKE_DL_LIBS})
if(BUILD_DEV)
    target_compile_definitions(migraphx PUBLIC BUILD_DEV)
endif()

add_library(migraphx_ref SHARED targets/ref/target.cpp)
set_soversion(migraphx_ref)
target_link_libraries(migraphx_ref PUBLIC migraphx)

add_library(migraphx_all_targets INTERFACE)
target_link_libraries(migraphx_all_targets INTERFACE migraphx_ref)

foreach(FORMAT onnx tf)
    add_protocol(${FORMAT})
    add_library(migraphx_${FORMAT} SHARED ${FORMAT}/${FORMAT}.cpp)
    set_soversion(migraphx_${FORMAT})
    target_link_libraries(migraphx_${FORMAT} PUBLIC migraphx PRIVATE ${FORMAT}-proto)
endforeach()

add_executable(driver driver/main.cpp)
set_target_properties(driver PROPERTIES OUTPUT_NAME migraphx-driver)
target_link_libraries(driver PRIVATE migraphx_onnx migraphx_tf migraphx_all_targets)

if(MIGRAPHX_ENABLE_GPU)
    add_subdirectory(targets/gpu)
endif()

if(MIGRAPHX_ENABLE_PYTHON)
    add_subdirectory(py)
endif()
