#include <migraphx/dead_code_elimination.hpp>
#include <migraphx/eliminate_identity.hpp>
#include <migraphx/register_target.hpp>
#include <migraphx/simplify_algebra.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

// As on MIGraphX's GPU target, without offload copy the caller gives a buffer for each output.
struct replace_allocate
{
    std::string name() const { return "replace_allocate"; }

    void apply(module& m) const
    {
        const auto outputs = m.get_returns();
        m.remove_instruction(m.instructions().back());
        for(std::size_t i = 0; i < outputs.size(); i++)
            m.add_parameter("main:#output_" + std::to_string(i), outputs[i]->get_shape());
        m.add_return(outputs);
    }
};

static std::vector<pass> get_passes(const compile_options& options)
{
    std::vector<pass> passes = {eliminate_identity{}};
    if(options.fast_math)
        passes.push_back(simplify_algebra{});
    passes.push_back(dead_code_elimination{});
    if(not options.offload_copy)
        passes.push_back(replace_allocate{});
    return passes;
}

[[maybe_unused]] static const bool registered = register_target({"ref", get_passes});

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
