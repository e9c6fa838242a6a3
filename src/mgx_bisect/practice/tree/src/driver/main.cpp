#include <migraphx/dead_code_elimination.hpp>
#include <migraphx/eliminate_common_subexpression.hpp>
#include <migraphx/eliminate_contiguous.hpp>
#include <migraphx/eliminate_identity.hpp>
#include <migraphx/fuse_pointwise.hpp>
#include <migraphx/generate.hpp>
#include <migraphx/onnx.hpp>
#include <migraphx/pass_manager.hpp>
#include <migraphx/register_target.hpp>
#include <migraphx/simplify_algebra.hpp>
#include <migraphx/simplify_reshapes.hpp>
#include <migraphx/version.h>
#include <cctype>
#include <cmath>
#include <ctime>
#include <iostream>
#include <unistd.h>

using namespace migraphx;

struct request
{
    std::string file;
    std::string target = "ref";
    std::vector<std::string> passes;
    onnx_options onnx;
    std::string error;
};

static request parse_arguments(const std::vector<std::string>& args)
{
    request r;
    std::vector<std::size_t>* dims = nullptr;
    for(std::size_t i = 1; i < args.size(); i++)
    {
        const auto& arg = args[i];
        if(arg == "--ref" or arg == "--gpu" or arg == "--cpu")
            r.target = arg.substr(2);
        else if((arg == "--apply-pass" or arg == "-p") and i + 1 < args.size())
            r.passes.push_back(args[++i]);
        else if(arg == "--onnx" or arg == "--input-dim")
            continue;
        else if(arg[0] == '@')
            dims = &r.onnx.map_input_dims[arg.substr(1)];
        else if(dims != nullptr and std::isdigit(arg[0]))
            dims->push_back(std::stoul(arg));
        else if(arg[0] != '-' and r.file.empty())
            r.file = arg;
        else
            r.error = "Found argument '" + arg + "' which wasn't expected";
    }
    if(r.error.empty() and access(r.file.c_str(), R_OK) != 0)
        r.error = "Path does not exist: " + r.file;
    return r;
}

static pass get_pass(const std::string& name)
{
    const std::vector<pass> known = {dead_code_elimination{},
                                     eliminate_common_subexpression{},
                                     eliminate_contiguous{},
                                     eliminate_identity{},
                                     fuse_pointwise{},
                                     simplify_algebra{},
                                     simplify_reshapes{}};
    for(const auto& p : known)
        if(p.name() == name)
            return p;
    MIGRAPHX_THROW("Unknown pass: " + name);
}

static std::vector<argument> evaluate(const program& p)
{
    parameter_map params;
    unsigned long seed = 0;
    for(const auto& name : p.get_parameter_names())
        params[name] = generate_argument(p.get_parameter_shape(name), seed++);
    return p.eval(params);
}

static bool outputs_match(const std::string& file, const argument& gold, const argument& result)
{
    const auto n   = gold.get_shape().elements();
    double squares = 0;
    double worst   = 0;
    for(std::size_t i = 0; i < n; i++)
    {
        const float x = gold.at(i), y = result.at(i);
        const double diff = x == y or (std::isnan(x) and std::isnan(y)) ? 0 : std::fabs(x - y);
        squares += diff * diff;
        worst = std::fmax(worst, diff);
    }
    const double rms = std::sqrt(squares / n);
    const bool match = rms <= 1e-3;
    if(not match)
        std::cout << "FAILED: " << file << "\nRMS Error: " << rms << "\nMax diff: " << worst << "\n";
    return match;
}

// The uncompiled program is the reference, so that the `ref` target can be verified too.
static void verify(const std::string& file, const program& original, const program& compiled)
{
    const auto gold    = evaluate(original);
    const auto results = evaluate(compiled);
    bool passed        = true;
    for(std::size_t i = 0; i < gold.size(); i++)
    {
        // Like MIGraphX's, a shape mismatch is still followed by the success line.
        if(gold[i].get_shape().lens() != results[i].get_shape().lens())
            std::cout << "FAILED: " << file << "\nShape mismatch\n";
        else
            passed = outputs_match(file, gold[i], results[i]) and passed;
    }
    if(passed)
        std::cout << "MIGraphX verification passed successfully.\n";
}

static void run_command(const std::string& command, const request& r)
{
    if(not r.error.empty())
    {
        std::cout << "error: " << r.error << "\n\nUSAGE:\n    migraphx-driver " << command
                  << " <input file> [--onnx] [--ref|--gpu|--cpu] [-p|--apply-pass NAME]"
                  << " [--input-dim @NAME DIM...]\n\n";
        return;
    }
    std::cout << "Reading: " << r.file << std::endl;
    auto p = parse_onnx(r.file, r.onnx);
    for(const auto& name : r.passes)
        run_passes(p, {get_pass(name)});
    const auto original = p;
    if(command != "read")
        p.compile(make_target(r.target));
    if(command == "run")
        evaluate(p);
    std::cout << p << std::endl;
    if(command == "verify")
        verify(r.file, original, p);
}

// Like MIGraphX's, this returns 0 whatever happened. Only an exception ends it otherwise.
int main(int argc, const char* argv[])
{
    const std::vector<std::string> args(argv + 1, argv + argc);
    const auto command = args.empty() ? "" : args[0];
    const auto version = "MIGraphX Version: " + std::to_string(MIGRAPHX_VERSION_MAJOR) + "." +
                         std::to_string(MIGRAPHX_VERSION_MINOR) + "." +
                         std::to_string(MIGRAPHX_VERSION_PATCH) + "." + MIGRAPHX_VERSION_TWEAK;
    if(command == "--version")
    {
        std::cout << version << "\n";
        return 0;
    }
    if(command != "read" and command != "compile" and command != "run" and command != "verify")
    {
        std::cout << "'" << command << "' is not a valid command.\n";
        return 0;
    }
    std::string line = argv[0];
    for(const auto& arg : args)
        line += " " + arg;
    std::cout << "Running [ " << version << " ]: " << line << std::endl;
    run_command(command, parse_arguments(args));
    const double seconds = static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
    std::cout << "[ " << version << " ] Complete(" << seconds << "s): " << line << "\n";
}
