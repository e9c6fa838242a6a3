import migraphx

assert migraphx.program().get_parameter_names() == []
