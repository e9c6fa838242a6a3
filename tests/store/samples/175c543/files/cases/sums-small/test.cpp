#include <migraphx/fuse_pointwise.hpp>
#include <migraphx/make_op.hpp>
#include <migraphx/pass_manager.hpp>
#include <migraphx/program.hpp>
#include <test.hpp>

TEST_CASE(sums_small_test)
{
    migraphx::program p;
    auto* mm = p.get_main_module();
    auto x0 = mm->add_parameter("x0", migraphx::shape{migraphx::shape::float_type, {2, 2}});
    auto x1 = mm->add_parameter("x1", migraphx::shape{migraphx::shape::float_type, {2, 1}});
    auto multibroadcast0 = mm->add_instruction(
        migraphx::make_op("multibroadcast", {{"out_lens", {2, 2}}}), x1);
    auto add0 = mm->add_instruction(migraphx::make_op("add"), x0, multibroadcast0);
    mm->add_return({add0});

    migraphx::run_passes(p, {migraphx::fuse_pointwise{}});
}

int main(int argc, const char* argv[]) { test::run(argc, argv); }
