#include <migraphx/make_op.hpp>
#include <migraphx/register_op.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

constexpr std::size_t max_name_length = 4096;

operation make_op(const std::string& name, std::initializer_list<attribute> attributes)
{
    if(name.size() > max_name_length)
        MIGRAPHX_THROW("The operator's name is too long");
    auto op = load_op(name);
    if(attributes.size() > 0)
        op.attr = *attributes.begin();
    return op;
}

shape operation::compute_shape(const std::vector<shape>& inputs) const
{
    if(inputs.size() > max_inputs)
        MIGRAPHX_THROW(name() + ": Too many inputs");
    return table->compute_shape(attr, inputs);
}

argument operation::compute(const shape& output, const std::vector<argument>& args) const
{
    return table->compute(attr, output, args);
}

std::string to_string(const operation& op)
{
    if(op.attr.key.empty())
        return op.name();
    auto value = op.attr.word.empty() ? to_string(op.attr.numbers) : op.attr.word;
    return op.name() + "[" + op.attr.key + "=" + value + "]";
}

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
