#include <migraphx/pass_manager.hpp>
#include <migraphx/program.hpp>
#include <ostream>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

constexpr std::size_t max_parameters = 1000;

std::vector<std::string> program::get_parameter_names() const
{
    std::vector<std::string> names;
    for(auto ins : main.instructions())
        if(ins->name() == "@param")
            names.push_back(ins->op.attr.word);
    return names;
}

shape program::get_parameter_shape(const std::string& name) const
{
    for(auto ins : main.instructions())
        if(ins->name() == "@param" and ins->op.attr.word == name)
            return ins->get_shape();
    return {};
}

std::vector<shape> program::get_output_shapes() const
{
    auto returns = main.get_returns();
    std::vector<shape> shapes(returns.size());
    for(std::size_t i = 0; i < returns.size(); i++)
        shapes[i] = returns[i]->get_shape();
    return shapes;
}

void program::compile(const target& t, compile_options options)
{
    run_passes(*this, t.get_passes(options));
}

static argument bind_parameter(instruction_ref ins, const parameter_map& params)
{
    const auto& name = ins->op.attr.word;
    for(const auto& [key, arg] : params)
    {
        if(key != name)
            continue;
        if(arg.get_shape() != ins->get_shape())
            MIGRAPHX_THROW("Incorrect shape {" + to_string(arg.get_shape()) + "} for parameter: " +
                           name + " should be: " + to_string(ins->get_shape()));
        return arg;
    }
    MIGRAPHX_THROW("Parameter not found: " + name);
}

std::vector<argument> program::eval(const parameter_map& params) const
{
    if(params.size() > max_parameters)
        MIGRAPHX_THROW("Too many parameters");
    std::vector<argument> results(main.size());
    auto results_of = [&](const std::vector<instruction_ref>& refs) {
        std::vector<argument> args(refs.size());
        for(std::size_t i = 0; i < refs.size(); i++)
            args[i] = results[main.position(refs[i])];
        return args;
    };
    for(auto ins : main.instructions())
    {
        auto& result = results[main.position(ins)];
        if(ins->name() == "@param")
            result = bind_parameter(ins, params);
        else if(ins->name() != "@return")
            result = ins->op.compute(ins->get_shape(), results_of(ins->inputs()));
    }
    return results_of(main.get_returns());
}

std::string to_string(const program& p)
{
    return "module: \"main\"\n" + to_string(*p.get_main_module());
}

std::ostream& operator<<(std::ostream& os, const program& p) { return os << to_string(p); }

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
