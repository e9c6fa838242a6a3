// Loads a model, transforms it, and reports on it. It judges nothing: mgx-bisect does.
//
// It must compile against every MIGraphX from rocm-6.1.0 on, so it keeps to the oldest interfaces.
// What comes before this text defines `each_pass(f)` and `quantize(program, target, parameters)`,
// and for printed IR also `ir_loader`.
// The arguments are KEY=VALUE words. Tensors are read and written as a line, "TYPE COUNT RANK
// LENS... NAME", followed by COUNT numbers of TYPE f (float) or d (double), in row-major order.
#ifndef MGX_PRINTED_IR
#include <migraphx/onnx.hpp>
#endif
#include <migraphx/pass_manager.hpp>
#include <migraphx/program.hpp>
#include <migraphx/register_target.hpp>
#if __has_include(<migraphx/normalize_ops.hpp>)
#include <migraphx/normalize_ops.hpp>
#define MGX_HAS_NORMALIZE_OPS
#endif

#include <algorithm>
#include <cctype>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <map>
#include <sstream>
#include <string>
#include <sys/resource.h>
#include <type_traits>
#include <unistd.h>
#include <vector>

namespace {

using migraphx::argument;
using migraphx::program;
using migraphx::shape;
using sizes = std::vector<std::size_t>;

struct tensor
{
    std::string name;
    sizes lens;
    std::vector<double> values;
};

std::map<std::string, std::string> options;
std::map<std::string, double> fills;
std::map<std::string, std::uint64_t> index_limits;
std::map<std::string, tensor> stored;
// Set before the reference target evaluates what passes made. Its threads race in fused operators.
bool one_thread = false;

// Inputs are known by this, so that a commit which respells a name still gets the same numbers.
std::string key_of(std::string name)
{
    for(auto& c : name)
        c = std::ispunct(static_cast<unsigned char>(c)) or c == ' ' ? '_' : c;
    return name;
}

void warn(const std::string& text) { std::cout << "mgx-bisect warning: " << text << std::endl; }

[[noreturn]] void cannot_test(const std::string& why)
{
    std::cout << "mgx-bisect cannot test: " << why << std::endl;
    std::exit(125);
}

void read_inputs(const std::string& path)
{
    std::ifstream file(path, std::ios::binary);
    if(not file)
        cannot_test("there is no file " + path);
    char type         = 0;
    std::size_t count = 0;
    std::size_t rank  = 0;
    while(file >> type >> count >> rank)
    {
        tensor t{"", sizes(rank), std::vector<double>(count)};
        for(auto& len : t.lens)
            file >> len;
        std::getline(file.ignore(), t.name);
        file.read(reinterpret_cast<char*>(t.values.data()), count * sizeof(double));
        stored[key_of(t.name)] = t;
    }
}

#ifdef MGX_PRINTED_IR
bool read_dimensions(const std::string&, const std::string&, std::istream&) { return false; }
program load(const std::string& path) { return ir_loader::load(path); }
#else
migraphx::onnx_options onnx;

// Each of these pairs has a second function for a MIGraphX that lacks what the first one uses.
template <class Options>
auto add_range(Options& o, const std::string& name, std::size_t least, std::size_t most, int)
    -> decltype(o.map_dyn_input_dims, void())
{
    o.map_dyn_input_dims[name].push_back({least, most});
}

void add_range(migraphx::onnx_options&, const std::string&, std::size_t, std::size_t, long)
{
    cannot_test("this MIGraphX has no dynamic dimensions");
}

bool read_dimensions(const std::string& key, const std::string& name, std::istream& numbers)
{
    if(key == "dim")
        for(std::size_t len = 0; numbers >> len;)
            onnx.map_input_dims[name].push_back(len);
    else if(key == "range")
        for(std::size_t least = 0, most = 0; numbers >> least >> most;)
            add_range(onnx, name, least, most, 0);
    else if(key == "batch")
        numbers >> onnx.default_dim_value;
    else
        return false;
    return true;
}

program load(const std::string& path) { return migraphx::parse_onnx(path, onnx); }
#endif

template <class Shape>
auto largest(const Shape& s, int) -> decltype(s.max_lens(), Shape{})
{
    return s.dynamic() ? Shape{s.type(), s.max_lens()} : s;
}

shape largest(const shape& s, long) { return s; }

// Applies `make` to a shape, or to each shape of a tuple, which an output parameter can be.
template <class Shape, class F>
auto from_parts(const Shape& s, F make, int) -> decltype(s.sub_shapes(), argument{})
{
    if(s.sub_shapes().empty())
        return make(s);
    std::vector<decltype(make(s))> parts;
    for(const auto& part : s.sub_shapes())
        parts.push_back(from_parts(part, make, 0));
    return decltype(make(s)){parts};
}

template <class F>
argument from_parts(const shape& s, F make, long)
{
    return make(s);
}

template <class Argument>
auto parts_of(const Argument& a, int) -> decltype(a.get_sub_objects())
{
    const auto parts = a.get_sub_objects();
    return parts.empty() ? std::vector<Argument>{a} : parts;
}

std::vector<argument> parts_of(const argument& a, long) { return {a}; }

void read_argument(const std::string& word)
{
    const auto key   = word.substr(0, word.find('='));
    const auto value = word.substr(key.size() + 1);
    const auto name  = value.substr(value.find('@') + 1);
    std::istringstream numbers(value.substr(0, value.find('@')));
    if(key == "below")
        numbers >> index_limits[key_of(name)];
    else if(key == "fill")
        numbers >> fills[key_of(name)];
    else if(key == "inputs")
        read_inputs(value);
    else if(not read_dimensions(key, name, numbers))
        options[key] = value;
}

bool is_float(const shape& s)
{
    const auto type = s.type_string();
    return type.find("int") == std::string::npos and type.find("bool") == std::string::npos;
}

// MIGraphX's own generator changes between commits. Multiples of 1/128 are exact in 16-bit floats.
argument make_input(const std::string& name, const shape& s)
{
    const auto key      = key_of(name);
    std::uint64_t state = std::stoull(options["seed"]);
    for(unsigned char c : key)
        state = (state ^ c) * 0x100000001b3ULL;
    const auto* given = stored.count(key) != 0 ? &stored[key].values : nullptr;
    const auto* fill  = fills.count(key) != 0 ? &fills[key] : nullptr;
    const auto limit  = index_limits.count(key) != 0 ? index_limits[key] : 0;
    const bool floats = is_float(s);
    const auto count  = s.elements();
    if(given != nullptr and given->size() != count)
        cannot_test("the stored input " + name + " does not have the parameter's size");
    argument result{s};
    result.visit([&](auto view) {
        using type = std::remove_cv_t<std::remove_reference_t<decltype(view[0])>>;
        using wide = std::conditional_t<std::is_arithmetic<type>::value, double, float>;
        for(std::size_t i = 0; i < count; i++)
        {
            state        = state * 6364136223846793005ULL + 1442695040888963407ULL;
            double value = floats ? (state >> 56) / 128.0 - 1 : state >> 63;
            value        = limit != 0 ? (state >> 32) % limit : value;
            value        = given != nullptr ? (*given)[i] : fill != nullptr ? *fill : value;
            view[i]      = static_cast<type>(static_cast<wide>(value));
        }
    });
    return result;
}

migraphx::parameter_map make_inputs(const program& p, bool on_target = false)
{
    migraphx::parameter_map inputs;
    std::map<std::string, bool> used;
    for(const auto& name : p.get_parameter_names())
    {
        const auto make = [&](const shape& s) {
            const auto made = make_input(name, largest(s, 0));
            return on_target ? migraphx::make_target(options["target"]).copy_to(made) : made;
        };
        inputs[name]       = from_parts(p.get_parameter_shape(name), make, 0);
        used[key_of(name)] = true;
    }
    for(const auto& entry : stored)
        if(not used[entry.first])
            cannot_test("no parameter takes the stored input " + entry.second.name);
    return inputs;
}

template <class T>
void write_values(std::ostream& file, char type, const std::string& name, const argument& a)
{
    const auto& s = a.get_shape();
    std::vector<T> values(s.elements());
    a.visit([&](auto view) {
        for(std::size_t i = 0; i < values.size(); i++)
            values[i] = static_cast<T>(view[i]);
    });
    file << type << ' ' << values.size() << ' ' << s.lens().size();
    for(auto len : s.lens())
        file << ' ' << len;
    file << ' ' << name << ' ' << s.type_string() << '\n';
    file.write(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
}

void write_outputs(const std::string& role, const std::vector<argument>& outputs)
{
    std::ofstream file(std::getenv("MGX_RESULT"), std::ios::binary | std::ios::app);
    for(const auto& a : outputs)
    {
        if(is_float(a.get_shape()) and a.get_shape().type_string() != "double_type")
            write_values<float>(file, 'f', role, a);
        else
            write_values<double>(file, 'd', role, a);
    }
    if(not file.flush())
        cannot_test("the outputs could not be written");
}

template <class T>
std::string printed(const T& x)
{
    std::ostringstream text;
    text << x;
    return text.str();
}

std::string braced(const sizes& numbers)
{
    std::string text;
    for(auto n : numbers)
        text += (text.empty() ? "" : ", ") + std::to_string(n);
    return "{" + text + "}";
}

void show(const std::string& what, const shape& s)
{
    std::cout << what << " = ";
    if(s.dynamic() or s.type_string() == "tuple_type")
        std::cout << s << std::endl;
    else
        std::cout << s.type_string() << ", " << braced(s.lens()) << ", " << braced(s.strides())
                  << std::endl;
}

void show_outputs(const std::string& role, const program& p)
{
    int index = 0;
    for(const auto& s : p.get_output_shapes())
        show(role + " " + std::to_string(index++), s);
}

// Runs the target's passes that have not run yet, up to the next one of this name.
template <class Target, class Program>
auto run_up_to(const std::string& name, const Target& target, Program& p, int)
    -> decltype(target.get_context(), void())
{
    static auto* context     = new auto(target.get_context());
    static const auto passes = target.get_passes(*context, migraphx::compile_options{});
    static auto next         = passes.begin();
    const auto last =
        std::find_if(next, passes.end(), [&](const auto& pass) { return pass.name() == name; });
    if(last == passes.end())
        cannot_test("the GPU target does not run the pass " + name + " at this point");
    migraphx::run_passes(p, std::decay_t<decltype(passes)>(next, last + 1));
    next = last + 1;
}

template <class Target>
void run_up_to(const std::string& name, const Target&, program&, long)
{
    cannot_test("this MIGraphX cannot run " + name + " by its name");
}

void apply_pass(program& p, const char* name)
{
    run_up_to(name, migraphx::make_target(options["target"]), p, 0);
}

template <class Pass>
void apply_pass(program& p, const Pass& pass)
{
    const auto before = printed(p);
    migraphx::run_passes(p, {pass});
    if(printed(p) == before)
        warn("the pass " + pass.name() + " changed nothing");
}

// MGX_SKIP_PASSES, such as ",0,3,", lets one program try several subsets of its passes.
void apply_passes(program& p)
{
    const char* variable      = std::getenv("MGX_SKIP_PASSES");
    const std::string skipped = variable == nullptr ? "" : variable;
    int index                 = 0;
    each_pass([&](const auto& pass) {
        if(skipped.find("," + std::to_string(index++) + ",") == std::string::npos)
            apply_pass(p, pass);
    });
}

template <class Options>
auto tune_exhaustively(Options& settings, int) -> decltype(settings.exhaustive_tune, void())
{
    settings.exhaustive_tune = true;
}

void tune_exhaustively(migraphx::compile_options&, long)
{
    cannot_test("this MIGraphX has no exhaustive tuning");
}

void compile(program& p)
{
    const auto target = migraphx::make_target(options["target"]);
    quantize(p, target, [&] { return make_inputs(p); });
    migraphx::compile_options settings;
    settings.offload_copy = options["offload_copy"] == "1";
    settings.fast_math    = options["fast_math"] == "1";
    if(options["exhaustive_tune"] == "1")
        tune_exhaustively(settings, 0);
    p.compile(target, settings);
    each_pass([](const auto&) { one_thread = options["target"] == "ref"; });
}

// Waits for the device. Older programs have no `finish` of their own.
template <class P>
auto finish(const P& p, int) -> decltype(p.finish())
{
    p.finish();
}

template <class P>
void finish(const P& p, long)
{
    p.get_context().finish();
}

migraphx::parameter_map target_inputs(const program& p)
{
    return make_inputs(p, options["offload_copy"] != "1");
}

std::vector<argument> evaluate(const program& p, const migraphx::parameter_map& inputs)
{
    std::vector<argument> outputs;
    for(const auto& output : p.eval(inputs))
        for(const auto& part : parts_of(output, 0))
            outputs.push_back(part);
    return outputs;
}

void run_on_target(const program& p)
{
    const auto inputs = target_inputs(p);
    auto outputs      = evaluate(p, inputs);
    finish(p, 0);
    if(options["action"] == "run")
        return;
    if(options["offload_copy"] != "1")
        for(auto& a : outputs)
            a = migraphx::make_target(options["target"]).copy_from(a);
    write_outputs("output", outputs);
}

void run_on_reference(const std::string& role, program p)
{
    migraphx::compile_options settings;
    settings.offload_copy = true;
    settings.fast_math    = false;
    p.compile(migraphx::make_target("ref"), settings);
    const auto inputs = make_inputs(p);
    write_outputs(role, evaluate(p, inputs));
}

// An operator that has no reference implementation excuses the values. Any other error is a failure.
void compare_values(const program& before, const program& after)
{
    bool comparable = false;
    try
    {
        run_on_reference("reference", before);
        comparable = true;
        one_thread = true;
        run_on_reference("output", after);
    }
    catch(const std::exception& error)
    {
        const std::string what = error.what();
        if(comparable and what.find("Not computable") == std::string::npos)
            throw;
        warn("values were not compared, as the reference target says " +
             what.substr(what.find(' ') + 1));
    }
}

template <class F>
double milliseconds(F work)
{
    const auto began = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - began)
        .count();
}

// The median of up to 1,000 runs or a second's worth, after one to warm up.
double run_time(const program& p)
{
    const auto inputs = target_inputs(p);
    const auto run    = [&] {
        p.eval(inputs);
        finish(p, 0);
    };
    run();
    std::vector<double> times;
    for(double total = 0; total < 1000 and times.size() < 1000; total += times.back())
        times.push_back(milliseconds(run));
    std::sort(times.begin(), times.end());
    return times[times.size() / 2];
}

void measure(program& p, const std::string& what)
{
    double value = milliseconds([&] {
        each_pass([&](const auto& pass) {
            if constexpr(std::is_class<std::decay_t<decltype(pass)>>::value)
                migraphx::run_passes(p, {pass});
        });
        compile(p);
    });
    if(what == "run-time")
        value = run_time(p);
    if(what == "memory")
    {
        const auto inputs = target_inputs(p);
        p.eval(inputs);
        finish(p, 0);
        rusage usage{};
        getrusage(RUSAGE_SELF, &usage);
        value = usage.ru_maxrss / 1024.0;
    }
    std::cout << what << ": " << value << (what == "memory" ? " MB" : " ms") << std::endl;
}

void report(program& p, const std::string& task)
{
    const bool reference = task == "passes" or options["reference"] == "1";
    const auto original  = reference ? p : program{};
    apply_passes(p);
    if(task == "passes")
    {
        show_outputs("reference", original);
        show_outputs("output", p);
        if(options["values"] == "1")
            compare_values(original, p);
        return;
    }
    if(options["action"] == "read")
    {
        std::cout << p << std::endl;
        return;
    }
    compile(p);
    if(options["action"] == "compile")
        return;
    if(task == "interface")
    {
        for(const auto& name : p.get_parameter_names())
            show("parameter " + name, p.get_parameter_shape(name));
        show_outputs("output", p);
        return;
    }
    run_on_target(p);
    if(reference)
        run_on_reference("reference", original);
}

} // namespace

// Takes the place of the C library's, from which `std::thread` learns how many cores there are.
extern "C" int get_nprocs() noexcept { return one_thread ? 1 : sysconf(_SC_NPROCESSORS_ONLN); }

int main(int argc, const char* argv[])
{
    for(int i = 1; i < argc; i++)
        read_argument(argv[i]);
    if(not std::ifstream(options["model"]))
        cannot_test("there is no file " + options["model"]);
    auto p = load(options["model"]);
#ifdef MGX_HAS_NORMALIZE_OPS
    if(options["normalize"] == "1")
        for(auto* each : p.get_modules())
            migraphx::normalize_ops{}.apply(*each);
#endif
    if(std::getenv("MIGRAPHX_TRACE_PASSES") != nullptr)
        std::cout << "Pass: parse_onnx\n" << p << std::endl;
    if(options["task"] == "speed")
        measure(p, options["measure"]);
    else
        report(p, options["task"]);
    std::cout << "mgx-bisect: done" << std::endl;
}
