#include <migraphx/register_op.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

// Zero-initialised, so it is ready before any operator's static initialiser runs.
static const operator_table* operators[4096];
static std::size_t operator_count;

bool register_op(const operator_table* table)
{
    if(operator_count == std::size(operators))
        MIGRAPHX_THROW("Too many operators");
    operators[operator_count++] = table;
    return true;
}

static const operator_table* find_op(const std::string& name)
{
    for(std::size_t i = 0; i < operator_count; i++)
        if(name == operators[i]->name)
            return operators[i];
    return nullptr;
}

bool has_op(const std::string& name) { return find_op(name) != nullptr; }

operation load_op(const std::string& name)
{
    if(not has_op(name))
        MIGRAPHX_THROW("Operator not found: " + name);
    return {find_op(name), {}};
}

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
