// A few operators run on the device, each with its own copies there and back. The host runs the rest.
#include <migraphx/dead_code_elimination.hpp>
#include <migraphx/gpu/context.hpp>
#include <migraphx/gpu/kernel.hpp>
#include <migraphx/gpu/mlir.hpp>
#include <migraphx/register_target.hpp>
#include <cstdlib>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {
namespace gpu {

struct buffer
{
    explicit buffer(const shape& s) : layout(s) { check(hipMalloc(&data, s.bytes())); }
    explicit buffer(const argument& a) : buffer(a.get_shape())
    {
        check(hipMemcpy(data, a.data(), layout.bytes(), hipMemcpyHostToDevice));
    }
    buffer(const buffer&) = delete;
    ~buffer() { (void)hipFree(data); }

    argument read() const
    {
        argument result{layout};
        check(hipMemcpy(result.data(), data, layout.bytes(), hipMemcpyDeviceToHost));
        return result;
    }

    shape layout;
    float* data = nullptr;
};

// Its attribute has the kernel's name, and the numbers of `launch_of`.
static argument run_kernel(const attribute& kernel, const shape& s, const std::vector<argument>& args)
{
    const buffer x{args.front()}, y{args.back()}, output{s};
    const auto& n = kernel.numbers;
    launch_kernel(kernel.word, n[0], n[1], {x.data, y.data, output.data, n[2]});
    return output.read();
}

static argument run_contiguous(const attribute&, const shape& s, const std::vector<argument>& args)
{
    const buffer input{args[0]}, output{s};
    layout from{};
    for(; from.rank < s.ndim(); from.rank++)
    {
        from.lens[from.rank]    = input.layout.lens()[from.rank];
        from.strides[from.rank] = input.layout.strides()[from.rank];
    }
    contiguous(input.data, output.data, from, s.elements());
    return output.read();
}

// With no function for the shape, an instruction keeps the one that it had.
static const operator_table code_object_table{"gpu::code_object", 1, nullptr, run_kernel};
static const operator_table contiguous_table{"gpu::contiguous", 1, nullptr, run_contiguous};

// The number of blocks, the size of one, and the kernel's `count`.
static std::vector<std::size_t> launch_of(const context& ctx, instruction_ref ins)
{
    const auto outputs = ins->get_shape().elements();
    if(ins->name() != "reduce_sum")
        return {(outputs + 63) / 64, 64, outputs};
    const std::size_t wavefront = ctx.device.warpSize;
    const auto reduced = ins->inputs()[0]->get_shape().elements() / outputs;
    const auto block   = (reduced + wavefront - 1) / wavefront * wavefront;
    if(block % wavefront != 0)
        MIGRAPHX_THROW("gpu::reduce: The block is not a whole number of wavefronts");
    return {outputs, block < 1024 ? block : 1024, reduced};
}

// Empty if no kernel is generated for the instruction.
static std::string body_of(instruction_ref ins)
{
    for(auto input : ins->inputs())
        if(not input->get_shape().standard())
            return "";
    if(ins->name() == "relu")
        return pointwise_body("relu(x)");
    if(ins->name() == "sub")
        return pointwise_body("sub(x, y)");
    if(ins->name() == "abs")
        return pointwise_body("x < 0 ? -x : x");
    const auto& axes = ins->op.attr.numbers;
    if(ins->name() == "reduce_sum" and axes.size() == 1 and axes[0] + 1 == ins->get_shape().ndim())
        return reduce_body();
    return "";
}

struct lowering
{
    std::string name() const { return "gpu::lowering"; }

    void apply(module& m) const
    {
        const context ctx;
        for(auto ins : m.instructions())
        {
            if(ins->name() == "mul" and mlir_enabled())
                compile_mlir(ins);
            if(std::getenv("MIGRAPHX_TRACE_MLIR") != nullptr)
                dump_mlir(ins);
            if(ins->name() == "contiguous")
                m.replace_instruction(ins, {&contiguous_table, {}}, ins->inputs());
            const auto body = body_of(ins);
            if(body.empty())
                continue;
            attribute kernel{"symbol_name", launch_of(ctx, ins)};
            kernel.word = ins->name() + "_kernel";
            load_kernel(kernel.word, compile_kernel(kernel.word, body, ctx.device.gcnArchName));
            m.replace_instruction(ins, {&code_object_table, kernel}, ins->inputs());
        }
    }
};

static std::vector<pass> get_passes(const compile_options&)
{
    return {dead_code_elimination{}, lowering{}};
}

[[maybe_unused]] static const bool registered = register_target({"gpu", get_passes});

} // namespace gpu
} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
