// MIOpen's calls that compute, with the descriptors that they need. A descriptor is copied into
// whatever is made from it, so it may be destroyed first. Options for finding do not matter.
#if __has_include(<miopen/miopen.h>)
#include "../calls.hpp"
#include "convolution.hpp"
#include "layers.hpp"

#include <miopen/miopen.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <optional>
#include <type_traits>

#define MGX_OWNS(type, create, destroy)                                                   \
    MGX_DEFINE(create, (type** made)) { return *made = new type{}, miopenStatusSuccess; } \
    MGX_DESTROYS(type, destroy)
#define MGX_DESTROYS(type, destroy) \
    MGX_DEFINE(destroy, (type* ended)) { return delete ended, miopenStatusSuccess; }

namespace mgx::miopen {

static bool all_at_least(int least, const int* values, int count)
{
    return std::all_of(values, values + count, [=](int value) { return value >= least; });
}

static std::array<std::int64_t, 3> in_space(const int* values, int rank, int usual)
{
    if(rank < 1 or rank > 3)
        not_covered("MIOpen's windows of " + std::to_string(rank) + " axes");
    std::array<std::int64_t, 3> all{usual, usual, usual};
    std::copy(values, values + rank, all.end() - rank);
    return all;
}

static void require_unscaled(const char* name, const float* alpha, const float* beta)
{
    if(*alpha != 1 or *beta != 0)
        not_covered(std::string{name} + " with an alpha other than 1 or a beta other than 0");
}

static void require_floats(const char* name, const tensor& x, const tensor& y)
{
    if(is_integer(x.type) or y.type != x.type)
        not_covered(std::string{name} + " from " + name_of(x.type) + " to " + name_of(y.type));
}

// Tensors

static element element_of(int type)
{
    switch(type)
    {
    case miopenFloat: return element::f32;
    case miopenHalf: return element::f16;
    case miopenBFloat16: return element::bf16;
    case miopenInt8: return element::i8;
    case miopenInt32: return element::i32;
    }
    not_covered("MIOpen's data type " + std::to_string(type));
}

MGX_OWNS(tensor, miopenCreateTensorDescriptor, miopenDestroyTensorDescriptor)

MGX_DEFINE(miopenSetTensorDescriptor,
           (tensor* set, int type, int rank, const int* lengths, const int* strides))
{
    if(rank > tensor::most_axes)
        not_covered("MIOpen's tensors of " + std::to_string(rank) + " axes");
    if(rank < 1 or not all_at_least(1, lengths, rank) or
       (strides != nullptr and not all_at_least(1, strides, rank)))
        return miopenStatusBadParm;
    *set                = {element_of(type), rank};
    std::int64_t packed = 1;
    for(int axis = rank; axis-- > 0; packed *= lengths[axis])
    {
        set->lengths[axis] = lengths[axis];
        set->strides[axis] = strides == nullptr ? packed : strides[axis];
    }
    return miopenStatusSuccess;
}

// Convolutions. Their descriptor is one without its tensors.

static convolution between(convolution c, const tensor& x, const tensor& w, const tensor& y)
{
    c.input   = x;
    c.weights = w;
    c.output  = y;
    return c;
}

static miopenStatus_t check(const convolution& c)
{
    if(not c.is_consistent() or c.weights.type != c.input.type)
        return miopenStatusBadParm;
    const element out = c.output.type;
    if(c.input.type != element::i8 or (out != element::i32 and out != element::f32))
        require_floats("MIOpen's convolution", c.input, c.output);
    return miopenStatusSuccess;
}

static miopenStatus_t convolve(const char* name,
                               const convolution& c,
                               const void* x,
                               const void* w,
                               void* y,
                               const epilogue& finish = {})
{
    if(x == nullptr or w == nullptr or y == nullptr)
        return miopenStatusBadParm;
    const miopenStatus_t status = check(c);
    if(status == miopenStatusSuccess)
        c.run(name, x, w, y, finish);
    return status;
}

MGX_OWNS(convolution, miopenCreateConvolutionDescriptor, miopenDestroyConvolutionDescriptor)

MGX_DEFINE(miopenInitConvolutionNdDescriptor,
           (convolution* set, int rank, const int* padding, const int* strides, const int* dilations,
            int mode))
{
    if(mode < miopenConvolution or mode > miopenDepthwise)
        not_covered("MIOpen's convolution mode " + std::to_string(mode));
    const window slide{
        rank, in_space(padding, rank, 0), in_space(strides, rank, 1), in_space(dilations, rank, 1)};
    if(not(all_at_least(0, padding, rank) and all_at_least(1, strides, rank) and
           all_at_least(1, dilations, rank)))
        return miopenStatusBadParm;
    return *set = {slide, 1, mode == miopenTranspose}, miopenStatusSuccess;
}

MGX_DEFINE(miopenSetConvolutionGroupCount, (convolution* set, int groups))
{
    return set->groups = groups, miopenStatusSuccess;
}

// Find 2.0. A problem is also its own solution, and is saved byte for byte.

struct problem
{
    static constexpr std::int64_t own_mark = 0x31766e6f6378676d; // "mgxconv1"

    std::int64_t mark = own_mark;
    convolution forward;
    std::int64_t backward = 0;

    tensor* named(int id)
    {
        switch(id)
        {
        case miopenTensorConvolutionX: return &forward.input;
        case miopenTensorConvolutionW: return &forward.weights;
        case miopenTensorConvolutionY: return &forward.output;
        }
        not_covered("MIOpen's tensor argument " + std::to_string(id));
    }

    convolution asked() const
    {
        convolution c = forward;
        if(backward)
        {
            std::swap(c.input, c.output);
            c.transposed = not c.transposed;
        }
        return c;
    }
};

static_assert(std::has_unique_object_representations_v<problem>);

MGX_DESTROYS(problem, miopenDestroyProblem)
MGX_DESTROYS(problem, miopenDestroySolution)

MGX_DEFINE(miopenCreateConvProblem, (problem** made, const convolution* c, int direction))
{
    if(direction != miopenProblemDirectionForward and direction != miopenProblemDirectionBackward)
        not_covered("MIOpen's problem direction " + std::to_string(direction));
    *made = new problem{problem::own_mark, *c, direction == miopenProblemDirectionBackward};
    return miopenStatusSuccess;
}

MGX_DEFINE(miopenSetProblemTensorDescriptor, (problem* set, int id, const tensor* described))
{
    return *set->named(id) = *described, miopenStatusSuccess;
}

MGX_DEFINE(miopenFindSolutions,
           (void*, const problem* posed, void*, problem** solutions, std::size_t* count, std::size_t most))
{
    const miopenStatus_t status = check(posed->asked());
    const bool found            = status == miopenStatusSuccess and most > 0;
    // MIGraphX destroys the solution even if there is none.
    if(most > 0)
        solutions[0] = found ? new problem(*posed) : nullptr;
    if(count != nullptr)
        *count = found ? 1 : 0;
    return status;
}

MGX_DEFINE(miopenGetSolutionSize, (const problem*, std::size_t* bytes))
{
    return *bytes = sizeof(problem), miopenStatusSuccess;
}

MGX_DEFINE(miopenSaveSolution, (const problem* solution, char* saved))
{
    return std::memcpy(saved, solution, sizeof(problem)), miopenStatusSuccess;
}

MGX_DEFINE(miopenLoadSolution, (problem** made, const char* saved, std::size_t bytes))
{
    *made = nullptr;
    if(saved == nullptr or bytes == 0)
        return miopenStatusBadParm;
    if(bytes != sizeof(problem) or std::memcmp(saved, &problem::own_mark, sizeof problem::own_mark) != 0)
        not_covered("MIOpen solutions that were saved on another GPU");
    return std::memcpy(*made = new problem, saved, bytes), miopenStatusSuccess;
}

MGX_DEFINE(miopenRunSolution,
           (void*, const problem* solution, std::size_t count, const miopenTensorArgument_t* arguments))
{
    problem posed = *solution;
    std::map<int, void*> buffers;
    for(const auto* each = arguments; each != arguments + count; each++)
    {
        tensor* named = posed.named(each->id);
        if(each->descriptor != nullptr)
            *named = *reinterpret_cast<const tensor*>(*each->descriptor);
        buffers[each->id] = each->buffer;
    }
    void *x = buffers[miopenTensorConvolutionX], *y = buffers[miopenTensorConvolutionY];
    if(posed.backward)
        std::swap(x, y);
    return convolve("miopenRunSolution", posed.asked(), x, buffers[miopenTensorConvolutionW], y);
}

// The immediate calls, which MIGraphX uses if it is built without Find 2.0.

MGX_DEFINE(miopenFindConvolutionForwardAlgorithm,
           (void*, const tensor* x, void*, const tensor* w, void*, const convolution* c,
            const tensor* y, void*, int, int* count, miopenConvAlgoPerf_t* found))
{
    return found[0] = {}, *count = 1, check(between(*c, *x, *w, *y));
}

MGX_DEFINE(miopenConvolutionForwardGetSolutionCount, (void*, void*, void*, void*, void*, std::size_t* count))
{
    return *count = 1, miopenStatusSuccess;
}

MGX_DEFINE(miopenConvolutionForwardGetSolution,
           (void*, void*, void*, void*, void*, std::size_t, std::size_t* count, miopenConvSolution_t* found))
{
    found[0]             = {};
    found[0].solution_id = 1;
    return *count = 1, miopenStatusSuccess;
}

MGX_SUCCEEDS(miopenConvolutionForwardCompileSolution)

MGX_DEFINE(miopenConvolutionForwardImmediate,
           (void*, const tensor* of_w, const void* w, const tensor* of_x, const void* x,
            const convolution* c, const tensor* of_y, void* y))
{
    return convolve("miopenConvolutionForwardImmediate", between(*c, *of_x, *of_w, *of_y), x, w, y);
}

// Layers without weights

static void require_plain_layer(const char* name,
                                const float* alpha,
                                const tensor& x,
                                const float* beta,
                                const tensor& y,
                                bool for_training = false)
{
    require_unscaled(name, alpha, beta);
    require_floats(name, x, y);
    if(for_training)
        not_covered(std::string{name} + " with a workspace for the backward pass");
}

MGX_OWNS(pooling, miopenCreatePoolingDescriptor, miopenDestroyPoolingDescriptor)

MGX_DEFINE(miopenSetNdPoolingDescriptor,
           (pooling* set, int mode, int rank, const int* lengths, const int* padding, const int* strides))
{
    switch(mode)
    {
    case miopenPoolingMax: set->mode = pooling::maximum; break;
    case miopenPoolingAverage: set->mode = pooling::average; break;
    case miopenPoolingAverageInclusive: set->mode = pooling::average_with_padding; break;
    default: not_covered("MIOpen's pooling mode " + std::to_string(mode));
    }
    set->slide   = {rank, in_space(padding, rank, 0), in_space(strides, rank, 1)};
    set->lengths = in_space(lengths, rank, 1);
    return miopenStatusSuccess;
}

MGX_DEFINE(miopenPoolingForward,
           (void*, const pooling* layer, const float* alpha, const tensor* of_x, const void* x,
            const float* beta, const tensor* of_y, void* y, bool for_training))
{
    if(not layer->slide.slides_over(*of_x) or not layer->slide.slides_over(*of_y))
        return miopenStatusBadParm;
    require_plain_layer("miopenPoolingForward", alpha, *of_x, beta, *of_y, for_training);
    layer->run("miopenPoolingForward", {*of_x, x}, {*of_y, y});
    return miopenStatusSuccess;
}

MGX_OWNS(normalization, miopenCreateLRNDescriptor, miopenDestroyLRNDescriptor)

MGX_DEFINE(miopenSetLRNDescriptor,
           (normalization* set, int mode, unsigned channels, double alpha, double beta, double bias))
{
    if(mode != miopenLRNCrossChannel)
        not_covered("MIOpen's LRN within a channel");
    return *set = {channels, alpha, beta, bias}, miopenStatusSuccess;
}

MGX_DEFINE(miopenLRNForward,
           (void*, const normalization* layer, const float* alpha, const tensor* of_x, const void* x,
            const float* beta, const tensor* of_y, void* y, bool for_training))
{
    if(of_x->rank == 0 or of_x->lengths != of_y->lengths)
        return miopenStatusBadParm;
    if(of_x->rank != 4)
        not_covered("miopenLRNForward on tensors of " + std::to_string(of_x->rank) + " axes");
    require_plain_layer("miopenLRNForward", alpha, *of_x, beta, *of_y, for_training);
    layer->run("miopenLRNForward", {*of_x, x}, {*of_y, y});
    return miopenStatusSuccess;
}

static activation::kind activation_of(int mode)
{
    static_assert(int{activation::elu} == int{miopenActivationELU});
    if(mode < 0 or mode > activation::elu)
        not_covered("MIOpen's activation mode " + std::to_string(mode));
    return static_cast<activation::kind>(mode);
}

MGX_OWNS(activation, miopenCreateActivationDescriptor, miopenDestroyActivationDescriptor)

MGX_DEFINE(miopenSetActivationDescriptor,
           (activation* set, int mode, double alpha, double beta, double gamma))
{
    return *set = {activation_of(mode), float(alpha), float(beta), float(gamma)}, miopenStatusSuccess;
}

MGX_DEFINE(miopenActivationForward,
           (void*, const activation* layer, const float* alpha, const tensor* of_x, const void* x,
            const float* beta, const tensor* of_y, void* y))
{
    if(of_x->rank == 0 or of_x->lengths != of_y->lengths)
        return miopenStatusBadParm;
    require_plain_layer("miopenActivationForward", alpha, *of_x, beta, *of_y);
    layer->run("miopenActivationForward", {*of_x, x}, {*of_y, y});
    return miopenStatusSuccess;
}

// Fusion plans: a convolution, then perhaps a bias, then perhaps an activation. A plan has at most
// one step of each kind, so the steps' handles need not tell them apart.

struct plan
{
    std::optional<convolution> convolves;
    std::optional<tensor> bias;
    std::optional<activation::kind> activates;
};

struct plan_arguments
{
    const void* weights = nullptr;
    const void* bias    = nullptr;
    std::optional<activation> factors;
};

static miopenStatus_t add_step(bool in_order, void** made)
{
    if(not in_order)
        not_covered("MIOpen's fusion plans other than a convolution, a bias and an activation");
    return *made = handle(), miopenStatusSuccess;
}

// The input is described again when the plan is executed.
MGX_OWNS(plan, miopenCreateFusionPlan, miopenDestroyFusionPlan)
MGX_OWNS(plan_arguments, miopenCreateOperatorArgs, miopenDestroyOperatorArgs)

MGX_DEFINE(miopenCreateOpConvForward, (plan* p, void** made, const convolution* c, const tensor* w))
{
    const bool in_order = not p->convolves;
    return p->convolves = between(*c, {}, *w, {}), add_step(in_order, made);
}

MGX_DEFINE(miopenCreateOpBiasForward, (plan* p, void** made, const tensor* bias))
{
    const bool in_order = p->convolves and not p->bias and not p->activates;
    return p->bias = *bias, add_step(in_order, made);
}

MGX_DEFINE(miopenCreateOpActivationForward, (plan* p, void** made, int mode))
{
    const bool in_order = p->convolves and not p->activates;
    return p->activates = activation_of(mode), add_step(in_order, made);
}

MGX_DEFINE(miopenSetOpArgsConvForward,
           (plan_arguments* set, void*, const float* alpha, const float* beta, const void* weights))
{
    require_unscaled("miopenSetOpArgsConvForward", alpha, beta);
    return set->weights = weights, miopenStatusSuccess;
}

MGX_DEFINE(miopenSetOpArgsBiasForward,
           (plan_arguments* set, void*, const float* alpha, const float* beta, const void* bias))
{
    require_unscaled("miopenSetOpArgsBiasForward", alpha, beta);
    return set->bias = bias, miopenStatusSuccess;
}

MGX_DEFINE(miopenSetOpArgsActivForward,
           (plan_arguments* set, void*, const float* alpha, const float* beta, double a, double b, double c))
{
    require_unscaled("miopenSetOpArgsActivForward", alpha, beta);
    set->factors = activation{activation::identity, float(a), float(b), float(c)};
    return miopenStatusSuccess;
}

MGX_DEFINE(miopenExecuteFusionPlan,
           (void*, const plan* p, const tensor* of_x, const void* x, const tensor* of_y, void* y,
            const plan_arguments* given))
{
    if(not p->convolves or (p->bias and given->bias == nullptr) or (p->activates and not given->factors))
        return miopenStatusBadParm;
    require_floats("miopenExecuteFusionPlan", *of_x, *of_y);
    if(p->bias and (p->bias->lengths[1] != of_y->lengths[1] or p->bias->count() != of_y->lengths[1]))
        not_covered("a fused bias that is not one value for each channel");
    activation last = given->factors.value_or(activation{});
    last.mode       = p->activates.value_or(activation::identity);

    const auto finish = [&](std::int64_t channel, float* sums, int count) {
        if(p->bias)
        {
            float bias = 0;
            elements{p->bias->type, given->bias}.load(channel * p->bias->strides[1], 1, 1, &bias);
            std::for_each(sums, sums + count, [=](float& sum) { sum += bias; });
        }
        last.apply(sums, count);
    };
    const convolution c = between(*p->convolves, *of_x, p->convolves->weights, *of_y);
    return convolve("miopenExecuteFusionPlan", c, x, given->weights, y, finish);
}

} // namespace mgx::miopen
#endif
