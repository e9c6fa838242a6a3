add_executable(driver @SOURCES@)
set_target_properties(driver PROPERTIES OUTPUT_NAME migraphx-driver)
target_include_directories(driver PRIVATE ../tf/include)
target_link_libraries(driver PRIVATE migraphx_onnx migraphx_tf migraphx_all_targets)
