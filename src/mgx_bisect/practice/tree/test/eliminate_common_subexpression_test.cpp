#include <migraphx/dead_code_elimination.hpp>
#include <migraphx/eliminate_common_subexpression.hpp>
#include <migraphx/make_op.hpp>
#include <migraphx/pass_manager.hpp>
#include <test.hpp>

static void run_pass(migraphx::module& m)
{
    migraphx::run_passes(
        m, {migraphx::eliminate_common_subexpression{}, migraphx::dead_code_elimination{}});
}

TEST_CASE(repeated_neg)
{
    migraphx::module m;
    auto x = m.add_parameter("x", {migraphx::shape::float_type, {2, 2}});
    auto a = m.add_instruction(migraphx::make_op("neg"), x);
    auto b = m.add_instruction(migraphx::make_op("neg"), x);
    m.add_return({a, b});
    run_pass(m);
    EXPECT(m.size() == 3);
}

int main(int argc, const char* argv[]) { test::run(argc, argv); }
