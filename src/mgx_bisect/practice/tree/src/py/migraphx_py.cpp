#include <migraphx/generate.hpp>
#include <migraphx/onnx.hpp>
#include <migraphx/register_target.hpp>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

namespace py = pybind11;
using namespace migraphx;
using sizes = std::vector<std::size_t>;

static shape make_shape(const std::string&, const sizes& lens, const sizes& strides)
{
    return strides.empty() ? shape{shape::float_type, lens} : shape{shape::float_type, lens, strides};
}

static argument from_buffer(const py::buffer& buffer)
{
    const auto info = buffer.request();
    if(info.format != py::format_descriptor<float>::format())
        MIGRAPHX_THROW("Only float buffers are supported");
    sizes strides;
    for(auto stride : info.strides)
        strides.push_back(stride / sizeof(float));
    argument result{{shape::float_type, {info.shape.begin(), info.shape.end()}, strides}};
    std::memcpy(result.data(), info.ptr, result.get_shape().bytes());
    return result;
}

static py::buffer_info to_buffer(argument& a)
{
    auto strides = a.get_shape().strides();
    for(auto& stride : strides)
        stride *= sizeof(float);
    return {reinterpret_cast<float*>(a.data()), a.get_shape().lens(), strides};
}

static std::vector<float> to_list(const argument& a)
{
    std::vector<float> values;
    a.visit([&](auto view) { values.assign(view.begin(), view.end()); });
    return values;
}

static program parse(const std::string& file, decltype(onnx_options::map_input_dims) dims)
{
    onnx_options options;
    options.map_input_dims = dims;
    return parse_onnx(file, options);
}

PYBIND11_MODULE(migraphx, m)
{
    using namespace py::literals;

    py::class_<shape>(m, "shape")
        .def(py::init(&make_shape), "type"_a = "float", "lens"_a = sizes{1}, "strides"_a = sizes{})
        .def("type_string", &shape::type_string)
        .def("lens", &shape::lens)
        .def("strides", &shape::strides)
        .def("elements", &shape::elements)
        .def("standard", &shape::standard)
        .def("__repr__", [](const shape& s) { return to_string(s); });

    py::class_<argument>(m, "argument", py::buffer_protocol())
        .def(py::init(&from_buffer))
        .def_buffer(&to_buffer)
        .def("get_shape", &argument::get_shape)
        .def("tolist", &to_list);
    py::implicitly_convertible<py::buffer, argument>();

    py::class_<target>(m, "target");

    py::class_<program>(m, "program")
        .def("get_parameter_names", &program::get_parameter_names)
        .def("get_parameter_shapes", &program::get_parameter_shapes<>)
        .def("get_output_shapes", &program::get_output_shapes)
        .def("compile", [](program& p, const target& t, const py::kwargs&) { p.compile(t); })
        .def("run", &program::eval)
        .def("__repr__", [](const program& p) { return to_string(p); });

    m.def("parse_onnx", &parse, "filename"_a, "map_input_dims"_a = py::dict());
    m.def("get_target", &make_target);
    m.def("generate_argument", &generate_argument, "s"_a, "seed"_a = 0);
}
