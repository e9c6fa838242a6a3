#include <migraphx/compat.hpp>
#include <migraphx/pass_manager.hpp>
#include <migraphx/program.hpp>
#include <cstdio>
#include <cstdlib>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

constexpr std::size_t max_passes = 500;

static bool tracing()
{
    const char* set         = std::getenv("MIGRAPHX_TRACE_PASSES");
    const std::string value = set == nullptr ? "" : set;
    return value == "1" or value == "enable" or value == "enabled" or value == "yes" or
           value == "true";
}

// Flushed, so that the trace survives a pass that aborts.
static void trace(const std::string& text)
{
    std::puts(text.c_str());
    std::fflush(stdout);
}

static void run_pass(module& m, const pass& p)
{
    if(tracing())
        trace("Pass: " + p.name());
    p.apply(m);
    if(tracing())
        trace(to_string(m));
}

void run_passes(module& m, const std::vector<pass>& passes)
{
    for(const auto& p : passes)
        run_pass(m, p);
}

void run_passes(program& prog, const std::vector<pass>& passes)
{
    if(passes.size() > max_passes)
        MIGRAPHX_THROW("Too many passes");
    for(const auto& p : passes)
    {
        run_pass(*prog.get_main_module(), p);
        if(tracing())
            trace("Pass: " + p.name() + "\n" + to_string(prog));
    }
}

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
