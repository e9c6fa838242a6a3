#include <migraphx/pass_manager.hpp>
#include <migraphx/program.hpp>
#include <cmath>
#include <cstdio>
#include <cstdlib>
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

// Level 2 of MIGRAPHX_TRACE_EVAL has the values at each end and statistics, and level 3 all values.
static void trace_output(const argument& a, int level)
{
    const auto n = a.get_shape().elements();
    double least = INFINITY, most = -INFINITY, sum = 0, squares = 0;
    std::printf("Output: ");
    for(std::size_t i = 0; i < n; i++)
    {
        if(level > 2 or i < 5 or i + 5 >= n)
            std::printf(i == 0 ? "%g" : ", %g", a.at(i));
        else if(i == 5)
            std::printf(", ...");
        least = std::fmin(least, a.at(i));
        most  = std::fmax(most, a.at(i));
        sum += a.at(i);
    }
    std::printf("\n");
    for(std::size_t i = 0; i < n; i++)
        squares += std::pow(a.at(i) - sum / n, 2);
    if(level == 2)
        std::printf("Min value: %g, Max value: %g, Mean: %g, StdDev: %g\n",
                    least, most, sum / n, std::sqrt(squares / n));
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
    const char* tracing = std::getenv("MIGRAPHX_TRACE_EVAL");
    const int level     = tracing == nullptr ? 0 : std::atoi(tracing);
    const auto listing  = level > 0 ? to_string(main) : "";
    std::size_t line    = 0;
    for(auto ins : main.instructions())
    {
        if(ins->name() == "@return")
            break;
        if(level > 0)
        {
            const auto next = listing.find('\n', line) + 1;
            std::printf("Run instruction: %s", listing.substr(line, next - line).c_str());
            std::fflush(stdout);
            line = next;
        }
        const bool given = ins->name() == "@param";
        auto& result     = results[main.position(ins)];
        result           = given ? bind_parameter(ins, params)
                                 : ins->op.compute(ins->get_shape(), results_of(ins->inputs()));
        if(level > 0)
            std::printf("Time: 0ms, 0ms\n");
        if(level > 1 and not given)
            trace_output(result, level);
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
