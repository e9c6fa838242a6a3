// Lets a test from MIGraphX's test/verify run by itself, at commits that do not have it. It makes
// the checks that MIGraphX's own harness makes, on the same inputs, so that the two fail alike.
#pragma once

#include "test_support.hpp"

#include <migraphx/auto_register.hpp>
#include <migraphx/compile_options.hpp>
#include <migraphx/generate.hpp>
#include <migraphx/load_save.hpp>
#include <migraphx/program.hpp>
#include <migraphx/ranges.hpp>
#include <migraphx/register_target.hpp>
#include <migraphx/stringutils.hpp>
#include <migraphx/type_name.hpp>
#include <migraphx/verify_args.hpp>

#include <regex>

#ifndef MGX_TARGET
#define MGX_TARGET "gpu"
#define MGX_ON_GPU
#include <migraphx/gpu/analyze_streams.hpp>
#endif

namespace mgx {

using shapes  = std::unordered_map<std::string, migraphx::shape>;
using outputs = std::vector<migraphx::argument>;

inline bool survives_saving(const migraphx::program& p)
{
    return p == migraphx::load_buffer(migraphx::save_buffer(p));
}

inline void compile(migraphx::program& p, const migraphx::target& t, migraphx::compile_options options)
{
    const auto before = p.get_output_shapes();
    p.compile(t, options);
    const auto after             = p.get_output_shapes();
    const bool keeps_its_outputs = std::equal(
        before.begin(), before.end(), after.begin(), after.end(), [](const auto& a, const auto& b) {
            return a.dynamic() or b.dynamic() or a.lens() == b.lens();
        });
    EXPECT(keeps_its_outputs);
}

// A dynamic input gets the shape that the test gives for it, or else its largest.
inline migraphx::parameter_map inputs_for(const migraphx::program& p, const shapes& given)
{
    migraphx::parameter_map inputs;
    for(auto [name, s] : p.get_parameter_shapes())
    {
        if(s.dynamic())
            s = given.count(name) != 0 ? given.at(name) : migraphx::shape{s.type(), s.max_lens()};
        inputs[name] = migraphx::generate_argument(s, std::hash<std::string>{}(name));
    }
    return inputs;
}

// The second evaluation shows what the first left behind in the program's memory.
inline outputs evaluate_twice(migraphx::program& p, const migraphx::target& t, migraphx::parameter_map values)
{
    for(auto& [name, value] : values)
        value = t.copy_to(value);
    for(const auto& [name, s] : p.get_parameter_shapes())
        if(values.count(name) == 0)
            values[name] = t.allocate(s);
#ifdef MGX_ON_GPU
    const bool has_no_races = migraphx::gpu::analyze_streams(*p.get_main_module()).empty();
    CHECK(has_no_races);
    const auto context = p.get_context();
    p.dry_run(values);
    const bool dry_run_keeps_the_context = is_shared(context, p.get_context());
    EXPECT(dry_run_keeps_the_context);
#endif
    p.eval(values);
    auto results = p.eval(values);
    for(auto& result : results)
        result = t.copy_from(result);
    return results;
}

template <class Test>
void verify(migraphx::compile_options options)
{
    const Test test{};
    auto program = test.create_program();
    EXPECT(survives_saving(program));
    const auto inputs = inputs_for(program, test.get_test_dims());

    auto reference = program;
    compile(reference, migraphx::make_target("ref"), options);
    const auto expected = reference.eval(inputs);

    const auto target = migraphx::make_target(MGX_TARGET);
    compile(program, target, options);
#ifdef MGX_ON_GPU
    const bool compiled_program_survives_saving = survives_saving(program);
    EXPECT(compiled_program_survives_saving);
#endif
    const auto actual = evaluate_twice(program, target, inputs);
    if(std::getenv("MGX_SKIP_VALUES") != nullptr)
        return;
    const bool agrees_with_reference = std::equal(
        actual.begin(), actual.end(), expected.begin(), expected.end(), [&](const auto& a, const auto& b) {
            return migraphx::verify_args_with_tolerance(
                MGX_TARGET, a, migraphx::verify::expected{b}, test.get_tolerance());
        });
    EXPECT(agrees_with_reference);
}

// Commits that can also compile eagerly test that too.
template <class Test, class Options>
auto add_eager(const std::string& name, Options options, int) -> decltype(void(options.compile_mode))
{
    options.compile_mode = decltype(options.compile_mode)::eager;
    test::add_test_case(name + "_eager", [=] { verify<Test>(options); });
}

template <class Test, class Options>
void add_eager(const std::string&, Options, long)
{
}

struct add_test
{
    template <class Test>
    static void apply()
    {
        // These namespaces differ between commits, or are not the test's own.
        const std::regex noise("\\b(version_\\w+|mgx_file_\\d+)::");
        const auto name    = std::regex_replace(migraphx::get_type_name<Test>(), noise, "");
        const auto options = Test{}.get_compile_options();
        test::add_test_case(name, [=] { verify<Test>(options); });
        add_eager<Test>(name, options, 0);
    }
};

} // namespace mgx

template <class Test>
struct verify_program : migraphx::auto_register<mgx::add_test, Test>
{
    migraphx::compile_options get_compile_options() const { return {}; }
    std::size_t get_tolerance() const { return 80; }
    mgx::shapes get_test_dims() const { return {}; }
};
