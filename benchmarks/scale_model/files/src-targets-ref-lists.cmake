add_library(migraphx_ref SHARED @SOURCES@)
target_include_directories(migraphx_ref PRIVATE include)
target_link_libraries(migraphx_ref PUBLIC migraphx)
