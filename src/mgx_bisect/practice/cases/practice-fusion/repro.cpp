// A bias is broadcast over each row and added. Fusing the addition must not throw.
#include <migraphx/fuse_pointwise.hpp>
#include <migraphx/instruction.hpp>
#include <migraphx/make_op.hpp>
#include <migraphx/pass_manager.hpp>
#include <migraphx/program.hpp>

#include <cstdio>

using namespace migraphx;

int main()
{
    program p;
    auto& m   = *p.get_main_module();
    auto rows = m.add_parameter("rows", {shape::float_type, {8, 64}});
    auto bias = m.add_parameter("bias", {shape::float_type, {8, 1}});
    bias      = m.add_instruction(make_op("multibroadcast", {{"out_lens", {8, 64}}}), bias);
    m.add_return({m.add_instruction(make_op("add"), rows, bias)});

    run_passes(p, {fuse_pointwise{}});
    std::puts("ok");
}
