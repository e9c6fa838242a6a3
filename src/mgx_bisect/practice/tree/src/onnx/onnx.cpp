#include "wire.hpp"

#include <migraphx/make_op.hpp>
#include <migraphx/onnx.hpp>
#include <cctype>
#include <cstdio>
#include <cstring>

int onnx_model_graph();

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

constexpr std::size_t read_block = 4096;

namespace {

// Field numbers, from onnx.proto.
enum
{
    graph_node        = 1,
    graph_initializer = 5,
    graph_input       = 11,
    graph_output      = 12,
    node_input        = 1,
    node_output       = 2,
    node_op_type      = 4,
    node_attribute    = 5,
    attribute_name    = 1,
    attribute_int     = 3,
    attribute_ints    = 8,
    tensor_data_type  = 2,
    tensor_int64_data = 7,
    tensor_name       = 8,
    tensor_raw_data   = 9,
    value_name        = 1,
    value_type        = 2,
    type_tensor       = 1,
    type_element      = 1,
    type_shape        = 2,
    shape_dim         = 1,
    dim_value         = 1
};

using numbers = std::vector<std::int64_t>;

const numbers float_type = {1};
const numbers int64_type = {7};

numbers attribute_of(message node, const std::string& name, numbers absent = {})
{
    for(auto a : node.all(node_attribute))
        if(a[attribute_name].text() == name)
            return a.all(attribute_int).empty() ? a.ints(attribute_ints) : a.ints(attribute_int);
    return absent;
}

numbers every_axis(instruction_ref x)
{
    numbers axes;
    while(axes.size() < x->get_shape().ndim())
        axes.push_back(axes.size());
    return axes;
}

struct parser
{
    const onnx_options& options;
    module& m;
    std::unordered_map<std::string, instruction_ref> values = {};
    std::unordered_map<std::string, numbers> constants      = {};

    instruction_ref value(message name) const
    {
        if(values.count(name.text()) == 0)
            MIGRAPHX_THROW("Unknown value: " + name.text());
        return values.at(name.text());
    }

    void add_constant(message tensor)
    {
        if(tensor.ints(tensor_data_type) != int64_type)
            MIGRAPHX_THROW("Only int64 initializers are supported");
        auto& constant = constants[tensor[tensor_name].text()] = tensor.ints(tensor_int64_data);
        for(auto raw = tensor[tensor_raw_data].bytes; not raw.empty();)
            std::memcpy(&constant.emplace_back(), message::take(raw, 8).data(), 8);
    }

    void add_input(message input)
    {
        const auto name   = input[value_name].text();
        const auto tensor = input[value_type][type_tensor];
        if(constants.count(name) != 0)
            return;
        if(tensor.ints(type_element) != float_type)
            MIGRAPHX_THROW("Only float inputs are supported: " + name);
        std::vector<std::size_t> lens;
        for(auto dim : tensor[type_shape].all(shape_dim))
            lens.push_back(dim.all(dim_value).empty() ? options.default_dim_value
                                                      : dim.ints(dim_value).at(0));
        if(options.map_input_dims.count(name) != 0)
            lens = options.map_input_dims.at(name);
        if(lens.empty())
            lens = {1};
        values[name] = m.add_parameter(name, {shape::float_type, lens});
    }

    instruction_ref broadcast(instruction_ref x, instruction_ref other)
    {
        auto lens = x->get_shape().lens();
        auto rest = other->get_shape().lens();
        if(lens.size() < rest.size())
            lens.swap(rest);
        for(std::size_t d = lens.size(); not rest.empty(); rest.pop_back())
            if(lens[--d] == 1)
                lens[d] = rest.back();
        if(lens == x->get_shape().lens())
            return x;
        return m.add_instruction(make_op("multibroadcast", {{"out_lens", lens}}), x);
    }

    instruction_ref reshape(instruction_ref x, numbers dims)
    {
        std::int64_t known = 1;
        for(std::size_t d = 0; d < dims.size(); d++)
        {
            dims[d] = dims[d] == 0 ? x->get_shape().lens().at(d) : dims[d];
            known *= dims[d] > 0 ? dims[d] : 1;
        }
        for(auto& dim : dims)
            dim = dim < 0 ? x->get_shape().elements() / known : dim;
        x = m.add_instruction(make_op("contiguous"), x);
        return m.add_instruction(make_op("reshape", {{"dims", dims}}), x);
    }

    instruction_ref reduce_sum(instruction_ref x, numbers axes, bool keep_dims)
    {
        numbers kept(x->get_shape().lens().begin(), x->get_shape().lens().end());
        axes = axes.empty() ? every_axis(x) : axes;
        for(auto& axis : axes)
        {
            axis += axis < 0 ? kept.size() : 0;
            kept.at(axis) = 0;
        }
        x = m.add_instruction(make_op("reduce_sum", {{"axes", axes}}), x);
        numbers dims;
        for(auto len : kept)
            if(len != 0)
                dims.push_back(len);
        return keep_dims ? x : reshape(x, dims.empty() ? numbers{1} : dims);
    }

    instruction_ref transpose(instruction_ref x, message node)
    {
        auto axes = every_axis(x);
        auto perm = attribute_of(node, "perm", {axes.rbegin(), axes.rend()});
        return m.add_instruction(make_op("transpose", {{"permutation", perm}}), x);
    }

    instruction_ref elementwise(std::string type, const std::vector<message>& inputs)
    {
        type.at(0) = std::tolower(type.at(0));
        auto op    = make_op(type);
        auto x     = value(inputs.at(0));
        if(inputs.size() == 1)
            return m.add_instruction(op, x);
        auto y = value(inputs.at(1));
        return m.add_instruction(op, {broadcast(x, y), broadcast(y, x)});
    }

    instruction_ref parse_node(message node)
    {
        const auto type   = node[node_op_type].text();
        const auto inputs = node.all(node_input);
        if(type == "Reshape")
            return reshape(value(inputs.at(0)), constants.at(inputs.at(1).text()));
        if(type == "Transpose")
            return transpose(value(inputs.at(0)), node);
        if(type != "ReduceSum")
            return elementwise(type, inputs);
        auto axes = inputs.size() > 1 ? constants.at(inputs[1].text()) : attribute_of(node, "axes");
        return reduce_sum(value(inputs.at(0)), axes, attribute_of(node, "keepdims", {1}).at(0) != 0);
    }

    void parse_graph(message graph)
    {
        for(auto tensor : graph.all(graph_initializer))
            add_constant(tensor);
        for(auto input : graph.all(graph_input))
            add_input(input);
        for(auto node : graph.all(graph_node))
            values[node[node_output].text()] = parse_node(node);
        std::vector<instruction_ref> outputs;
        for(auto output : graph.all(graph_output))
            outputs.push_back(value(output[value_name]));
        m.add_return(outputs);
    }
};

std::string read_file(const std::string& file)
{
    std::string bytes;
    if(auto* stream = std::fopen(file.c_str(), "rb"))
    {
        char block[read_block];
        while(auto n = std::fread(block, 1, read_block, stream))
            bytes.append(block, n);
        std::fclose(stream);
    }
    return bytes;
}

} // namespace

program parse_onnx(const std::string& file, const onnx_options& options)
{
    const auto bytes = read_file(file);
    const auto graph = message{bytes}[onnx_model_graph()];
    if(graph.bytes.empty())
        MIGRAPHX_THROW("Failed reading onnx file: " + file);
    program p;
    parser{options, *p.get_main_module()}.parse_graph(graph);
    return p;
}

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
