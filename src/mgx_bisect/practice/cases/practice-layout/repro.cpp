// A transposed tensor is copied before a reshape. eliminate_contiguous must leave the copy.
#include <migraphx/eliminate_contiguous.hpp>
#include <migraphx/instruction.hpp>
#include <migraphx/make_op.hpp>
#include <migraphx/pass_manager.hpp>
#include <migraphx/program.hpp>

#include <cstdio>

using namespace migraphx;

int main()
{
    program p;
    auto& m = *p.get_main_module();
    auto x  = m.add_parameter("x", {shape::float_type, {2, 3, 4}});
    x       = m.add_instruction(make_op("transpose", {{"permutation", {0, 2, 1}}}), x);
    x       = m.add_instruction(make_op("contiguous"), x);
    m.add_return({m.add_instruction(make_op("reshape", {{"dims", {2, 12}}}), x)});

    run_passes(p, {eliminate_contiguous{"contiguous"}});
    std::puts("ok");
}
