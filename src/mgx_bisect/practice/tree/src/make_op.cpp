#include <migraphx/make_op.hpp>
#include <migraphx/register_op.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

constexpr std::size_t max_operators = 4096;

// Zero-initialised, so it is ready before any operator's static initialiser runs.
static const operator_table* operators[max_operators];
static std::size_t operator_count;

bool register_op(const operator_table* table)
{
    if(operator_count == max_operators)
        MIGRAPHX_THROW("Too many operators");
    operators[operator_count++] = table;
    return true;
}

operation make_op(const std::string& name, std::initializer_list<attribute> attributes)
{
    for(std::size_t i = 0; i < operator_count; i++)
        if(name == operators[i]->name)
            return {operators[i], attributes.size() == 0 ? attribute{} : *attributes.begin()};
    MIGRAPHX_THROW("Operator not found: " + name);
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
