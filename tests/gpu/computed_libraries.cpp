// Compares the virtual GPU's libraries with plain loops. Every value is a small integer, which each
// type holds exactly, and every output starts as NaN. It prints what differs.
#include <cmath>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <string>
#include <vector>

// A case that includes a header of the GPU target is compiled and linked for ROCm.
#include <migraphx/gpu/config.hpp>

#include <hip/hip_runtime_api.h>
#include <miopen/miopen.h>
#include <rocblas/rocblas.h>

#include <dlfcn.h>

using ints   = std::vector<int>;
using floats = std::vector<float>;

static int failures    = 0;
static const float one = 1, zero = 0;

static void expect(bool holds, const std::string& what)
{
    if(not holds)
        failures++, std::printf("wrong: %s\n", what.c_str());
}

// For functions that the headers or the libraries of some releases lack.
template <class... Arguments>
static int call(const char* name, Arguments... arguments)
{
    return reinterpret_cast<int (*)(Arguments...)>(dlsym(RTLD_DEFAULT, name))(arguments...);
}

static floats random_values(int count)
{
    static unsigned state = 1;
    floats values(count);
    for(float& value : values)
        value = int((state = state * 1664525 + 1013904223) >> 16) % 5 - 2;
    return values;
}

template <class T>
static void* on_device(const std::vector<T>& values)
{
    void* data = nullptr;
    (void)hipMalloc(&data, values.size() * sizeof(T));
    (void)hipMemcpy(data, values.data(), values.size() * sizeof(T), hipMemcpyHostToDevice);
    return data;
}

template <class T>
static bool holds(const void* data, const floats& wanted, float error = 0)
{
    std::vector<T> got(wanted.size());
    (void)hipMemcpy(got.data(), data, got.size() * sizeof(T), hipMemcpyDeviceToHost);
    for(std::size_t i = 0; i < got.size(); i++)
        if(not(std::fabs(got[i] - wanted[i]) <= error))
            return false;
    return true;
}

template <class T>
static void* converted(const floats& values)
{
    return on_device(std::vector<T>(values.begin(), values.end()));
}

// The bits of 1 and 2 are given, and the highest bit is the sign.
template <class T, int One, int Two>
static void* encoded(const floats& values)
{
    std::vector<T> bits;
    for(float value : values)
        bits.push_back((value == 0              ? 0
                        : std::fabs(value) == 1 ? One
                                                : Two) |
                       (value < 0) << (8 * sizeof(T) - 1));
    return on_device(bits);
}

// Two products that are larger than a tile each way. They share B, and A has a gap between columns.
struct products
{
    static constexpr int m = 259, n = 135, k = 261;
    bool ta, tb;
    int lda = (ta ? k : m) + 3, ldb = tb ? n : k;
    long step_a = lda * (ta ? m : k), step_d = m * n;
    floats a = random_values(2 * step_a), b = random_values(k * n), c = random_values(2 * step_d);
    floats sums = floats(c.size());

    products(bool ta, bool tb) : ta(ta), tb(tb)
    {
        const float *left = a.data(), *right = b.data();
        for(int at = 0; at < 2 * m * n; at++)
        {
            const int i = at % m, j = at / m % n;
            const float *x = left + at / step_d * step_a + i * (ta ? lda : 1),
                        *y = right + j * (tb ? 1 : ldb);
            float sum      = 0;
            for(int l = 0; l < k; l++)
                sum += x[l * (ta ? 1 : lda)] * y[l * (tb ? ldb : 1)];
            sums[at] = sum;
        }
    }

    floats wanted(float alpha, float beta) const
    {
        floats d = sums;
        for(std::size_t i = 0; i < d.size(); i++)
            d[i] = alpha * d[i] + beta * c[i];
        return d;
    }

    template <class T>
    void by_rocblas(const char* name, void* (*make)(const floats&), int in, int out,
                    int computed) const
    {
        const T alpha = 2, beta = -3;
        void* d          = on_device(std::vector<char>(c.size() * sizeof(T), -1));
        const int status = call(name, d, 111 + ta, 111 + tb, m, n, k, &alpha, make(a), in, lda,
                                step_a, make(b), in, ldb, 0L, &beta, converted<T>(c), out, m,
                                step_d, d, out, m, step_d, 2, computed, 0, 0, 0);
        expect(status == 0 and holds<T>(d, wanted(2, -3)),
               name + (" of type " + std::to_string(in)));
    }

    void by_hipblaslt(void* (*make)(const floats&), int in) const
    {
        const auto layout = [](int type, long rows, long columns, long leading, long step)
        {
            void* made       = nullptr;
            const long count = 2;
            call("hipblasLtMatrixLayoutCreate", &made, type, rows, columns, leading);
            call("hipblasLtMatrixLayoutSetAttribute", made, 0, &count, sizeof count);
            call("hipblasLtMatrixLayoutSetAttribute", made, 1, &step, sizeof step);
            return made;
        };
        void *how = nullptr, *d = on_device(floats(c.size(), NAN)),
             *of_d             = layout(0, m, n, m, step_d);
        const int operations[] = {111 + ta, 111 + tb};
        call("hipblasLtMatmulDescCreate", &how, 2, 0);
        for(int i : {0, 1})
            call("hipblasLtMatmulDescSetAttribute", how, i, operations + i, sizeof(int));
        const int status = call("hipblasLtMatmul", how, how, &one, make(a),
                                layout(in, ta ? k : m, ta ? m : k, lda, step_a), make(b),
                                layout(in, tb ? n : k, tb ? k : n, ldb, 0), &zero, d, of_d, d, of_d,
                                nullptr, nullptr, 0L, nullptr);
        expect(status == 0 and holds<float>(d, sums),
               "hipblasLtMatmul of type " + std::to_string(in));
    }
};

static void check_products()
{
    const char *ex = "rocblas_gemm_strided_batched_ex", *ex3 = "rocblas_gemm_strided_batched_ex3";
    const int f32 = rocblas_datatype_f32_r, f64 = rocblas_datatype_f64_r,
              i32 = rocblas_datatype_i32_r;
    for(bool transposed : {false, true})
    {
        const products p{transposed, not transposed};
        p.by_rocblas<float>(ex, converted<float>, f32, f32, f32);
        p.by_rocblas<double>(ex, converted<double>, f64, f64, f64);
        p.by_rocblas<int>(ex, converted<signed char>, rocblas_datatype_i8_r, i32, i32);
        p.by_rocblas<float>(ex, encoded<short, 0x3c00, 0x4000>, rocblas_datatype_f16_r, f32, f32);
        p.by_rocblas<float>(ex, encoded<short, 0x3f80, 0x4000>, rocblas_datatype_bf16_r, f32, f32);
        p.by_rocblas<float>(ex3, encoded<char, 0x40, 0x48>, 170, f32, 300);
        p.by_rocblas<float>(ex3, encoded<char, 0x40, 0x44>, 171, f32, 300);
        p.by_hipblaslt(converted<float>, 0);
        p.by_hipblaslt(encoded<char, 0x38, 0x40>, 28);
        p.by_hipblaslt(encoded<char, 0x3c, 0x40>, 29);
        p.by_hipblaslt(encoded<char, 0x40, 0x48>, 1000);
    }

    const auto dot =
        [](const char* name, int k, void* a, int in, int ldb, void* d, int out, int computed)
    {
        const int unit = 1;
        const void* factor =
            computed == rocblas_datatype_i32_r ? static_cast<const void*>(&unit) : &one;
        return call(name, d, 111, 111, 1, 1, k, factor, a, in, 1, a, in, ldb, &zero, d, out, 1, d,
                    out, 1, computed, 0, 0, 0);
    };
    void *d = on_device(floats{NAN}), *large = converted<signed char>(floats(2001, 127));
    expect(dot("rocblas_gemm_ex", 2, large, f32, 1, d, f32, f32) == rocblas_status_invalid_size,
           "a leading dimension that is too small");
    expect(dot("rocblas_gemm_ex", 2, large, i32, 2, d, i32, i32) == rocblas_status_not_implemented,
           "types that rocBLAS lacks");
    int sum = 0;
    dot("rocblas_gemm_ex", 2001, large, rocblas_datatype_i8_r, 2001, d, i32, i32);
    (void)hipMemcpy(&sum, d, sizeof sum, hipMemcpyDeviceToHost);
    expect(sum == 2001 * 127 * 127, "an integer that no float holds");
    dot("rocblas_gemm_ex3", 1, large, 170, 1, d, 170, 300);
    expect(holds<char>(d, {127}), "fp8 saturates");
}

struct tensor
{
    ints lengths, strides = lengths;
    floats values;

    tensor(ints all, bool channels_last = false) : lengths(all)
    {
        int step = channels_last ? lengths[1] : 1;
        for(int axis = lengths.size(); axis-- > 0;)
            if(channels_last and axis == 1)
                strides[axis] = 1;
            else
                strides[axis] = step, step *= lengths[axis];
        values = random_values(step);
    }

    float& operator[](const ints& at)
    {
        return values[std::inner_product(at.begin(), at.end(), strides.begin(), 0)];
    }

    miopenTensorDescriptor_t described(miopenDataType_t type = miopenFloat)
    {
        miopenTensorDescriptor_t made;
        miopenCreateTensorDescriptor(&made);
        miopenSetTensorDescriptor(made, type, lengths.size(), lengths.data(), strides.data());
        return made;
    }

    void* unwritten() const { return on_device(floats(values.size(), NAN)); }
};

template <class Visit>
static void each_index(const ints& lengths, Visit visit)
{
    ints at(lengths.size());
    for(int axis = 0; axis >= 0;)
    {
        visit(at);
        for(axis = at.size() - 1; axis >= 0 and ++at[axis] == lengths[axis]; axis--)
            at[axis] = 0;
    }
}

static void check_convolution(const std::string& name, bool last, ints of_x, ints of_w, int groups,
                              ints pads, ints strides, ints dilations)
{
    const int rank = pads.size();
    ints of_y{of_x[0], of_w[0]};
    for(int i = 0; i < rank; i++)
        of_y.push_back(
            (of_x[i + 2] + 2 * pads[i] - (of_w[i + 2] - 1) * dilations[i] - 1) / strides[i] + 1);
    tensor x{of_x, last}, w{of_w, last}, y{of_y, last}, forward = y, backward = x;
    forward.values.assign(y.values.size(), 0);
    backward.values.assign(x.values.size(), 0);
    ints filter = of_w, in = of_x, weight = of_w;
    filter[0] = 1;
    each_index(of_y,
               [&](const ints& out)
               {
                   each_index(filter,
                              [&](const ints& tap)
                              {
                                  in[0] = out[0],
                                  in[1] = out[1] / (of_w[0] / groups) * of_w[1] + tap[1];
                                  for(int i = 2; i < rank + 2; i++)
                                      if(in[i] = out[i] * strides[i - 2] +
                                                 tap[i] * dilations[i - 2] - pads[i - 2];
                                         in[i] < 0 or in[i] >= of_x[i])
                                          return;
                                  weight = tap, weight[0] = out[1];
                                  forward[out] += x[in] * w[weight];
                                  backward[in] += y[out] * w[weight];
                              });
               });

    const auto described = [&](miopenConvolutionMode_t mode)
    {
        miopenConvolutionDescriptor_t made;
        miopenCreateConvolutionDescriptor(&made);
        miopenInitConvolutionNdDescriptor(made, rank, pads.data(), strides.data(), dilations.data(),
                                          mode);
        miopenSetConvolutionGroupCount(made, groups);
        return made;
    };
    struct argument
    {
        miopenTensorDescriptor_t described;
        void* data;
    };
    const auto solve = [&](auto mode, auto direction, std::vector<argument> given)
    {
        miopenProblem_t problem;
        miopenCreateConvProblem(&problem, described(mode), direction);
        std::vector<miopenTensorArgument_t> arguments;
        for(auto id :
            {miopenTensorConvolutionX, miopenTensorConvolutionW, miopenTensorConvolutionY})
        {
            miopenSetProblemTensorDescriptor(problem, id, given[arguments.size()].described);
            arguments.push_back({id, nullptr, given[arguments.size()].data});
        }
        miopenSolution_t solution;
        std::size_t count = 0;
        if(miopenFindSolutions(nullptr, problem, nullptr, &solution, &count, 1) !=
           miopenStatusSuccess)
            return false;
        miopenGetSolutionSize(solution, &count);
        std::vector<char> saved(count);
        miopenSaveSolution(solution, saved.data());
        miopenDestroySolution(solution);
        miopenDestroyProblem(problem);
        miopenLoadSolution(&solution, saved.data(), count);
        return miopenRunSolution(nullptr, solution, 3, arguments.data(), nullptr, 0) ==
               miopenStatusSuccess;
    };
    const auto full  = [](tensor& t) { return argument{t.described(), on_device(t.values)}; };
    const auto bytes = [](tensor& t)
    { return argument{t.described(miopenInt8), converted<signed char>(t.values)}; };
    const auto ahead = miopenProblemDirectionForward;

    argument out{y.described(), y.unwritten()};
    solve(miopenConvolution, ahead, {full(x), full(w), out});
    expect(holds<float>(out.data, forward.values), name);
    out = {y.described(miopenInt32), y.unwritten()};
    solve(miopenConvolution, ahead, {bytes(x), bytes(w), out});
    expect(holds<int>(out.data, forward.values), name + ", of int8");
    out = {x.described(), x.unwritten()};
    solve(miopenTranspose, ahead, {full(y), full(w), out});
    expect(holds<float>(out.data, backward.values), name + ", transposed");
    out.data = x.unwritten();
    solve(miopenConvolution, miopenProblemDirectionBackward, {out, full(w), full(y)});
    expect(holds<float>(out.data, backward.values), name + ", backward");
    expect(not solve(miopenConvolution, ahead, {full(y), full(w), out}),
           name + ", with wrong channels");

    void* result = y.unwritten();
    miopenConvolutionForwardImmediate(nullptr, w.described(), on_device(w.values), x.described(),
                                      on_device(x.values), described(miopenConvolution),
                                      y.described(), result, nullptr, 0, 1);
    expect(holds<float>(result, forward.values), name + ", immediate");

    tensor bias{{1, of_y[1], 1, 1}};
    each_index(of_y, [&](const ints& at)
               { forward[at] = std::fmax(forward[at] + bias.values[at[1]], 0); });
    miopenFusionPlanDescriptor_t plan;
    miopenFusionOpDescriptor_t steps[3];
    miopenOperatorArgs_t given;
    miopenCreateFusionPlan(&plan, miopenVerticalFusion, x.described());
    miopenCreateOpConvForward(plan, &steps[0], described(miopenConvolution), w.described());
    miopenCreateOpBiasForward(plan, &steps[1], bias.described());
    miopenCreateOpActivationForward(plan, &steps[2], miopenActivationRELU);
    miopenCreateOperatorArgs(&given);
    miopenSetOpArgsConvForward(given, steps[0], &one, &zero, on_device(w.values));
    miopenSetOpArgsBiasForward(given, steps[1], &one, &zero, on_device(bias.values));
    miopenSetOpArgsActivForward(given, steps[2], &one, &zero, 0, 0, 0);
    miopenExecuteFusionPlan(nullptr, plan, x.described(), on_device(x.values), y.described(),
                            result, given);
    expect(holds<float>(result, forward.values), name + ", fused");
}

static void check_pooling(miopenPoolingMode_t mode)
{
    ints lengths{2, 3, 3}, pads{0, 1, 1}, strides{1, 2, 2};
    tensor x{{2, 3, 3, 6, 7}, true}, y{{2, 3, 2, 3, 4}};
    each_index(y.lengths,
               [&](const ints& out)
               {
                   float most = -INFINITY, sum = 0, count = 0;
                   each_index(lengths,
                              [&](const ints& tap)
                              {
                                  ints in = out;
                                  for(int i = 0; i < 3; i++)
                                      if(in[i + 2] = out[i + 2] * strides[i] + tap[i] - pads[i];
                                         in[i + 2] < 0 or in[i + 2] >= x.lengths[i + 2])
                                          return;
                                  most = std::fmax(most, x[in]), sum += x[in], count++;
                              });
                   y[out] = mode == miopenPoolingMax
                                ? most
                                : sum / (mode == miopenPoolingAverage ? count : 18);
               });
    miopenPoolingDescriptor_t layer;
    miopenCreatePoolingDescriptor(&layer);
    miopenSetNdPoolingDescriptor(layer, mode, 3, lengths.data(), pads.data(), strides.data());
    void* result = y.unwritten();
    miopenPoolingForward(nullptr, layer, &one, x.described(), on_device(x.values), &zero,
                         y.described(), result, false, nullptr, 0);
    expect(holds<float>(result, y.values, 1e-6), "pooling mode " + std::to_string(mode));
}

static void check_normalization()
{
    tensor x{{2, 6, 3, 5}}, y{x.lengths, true};
    each_index(x.lengths,
               [&](const ints& at)
               {
                   float squares = 0;
                   for(ints near = {at[0], std::max(at[1] - 1, 0), at[2], at[3]};
                       near[1] < std::min(at[1] + 3, 6); near[1]++)
                       squares += x[near] * x[near];
                   y[at] = x[at] / std::pow(2 + 0.5 / 4 * squares, 0.75);
               });
    miopenLRNDescriptor_t layer;
    miopenCreateLRNDescriptor(&layer);
    miopenSetLRNDescriptor(layer, miopenLRNCrossChannel, 4, 0.5, 0.75, 2);
    void* result = y.unwritten();
    miopenLRNForward(nullptr, layer, &one, x.described(), on_device(x.values), &zero, y.described(),
                     result, false, nullptr);
    expect(holds<float>(result, y.values, 1e-6), "LRN");
}

static void check_activation(int mode)
{
    tensor x{{2, 3, 15, 13}, true}, y{x.lengths};
    each_index(x.lengths,
               [&](const ints& at)
               {
                   const double v        = x[at];
                   const double wanted[] = {v,
                                            1 / (1 + std::exp(-v)),
                                            3 * std::tanh(1.5 * v),
                                            std::fmax(v, 0),
                                            std::log(1 + std::exp(v)),
                                            std::fabs(v),
                                            std::pow(1.5 + 3 * v, 2),
                                            std::fmin(std::fmax(v, 0), 1.5),
                                            v > 0 ? v : 1.5 * v,
                                            v > 0 ? v : 1.5 * (std::exp(v) - 1)};
                   y[at]                 = wanted[mode];
               });
    miopenActivationDescriptor_t layer;
    miopenCreateActivationDescriptor(&layer);
    miopenSetActivationDescriptor(layer, miopenActivationMode_t(mode), 1.5, 3, 2);
    void* result = y.unwritten();
    miopenActivationForward(nullptr, layer, &one, x.described(), on_device(x.values), &zero,
                            y.described(), result);
    expect(holds<float>(result, y.values, 1e-5), "activation mode " + std::to_string(mode));
}

int main()
{
    check_products();
    for(bool last : {false, true})
    {
        const std::string order = last ? " with channels last" : "";
        check_convolution("many positions" + order, last, {2, 4, 27, 12}, {6, 2, 3, 2}, 2, {1, 0},
                          {2, 1}, {1, 2});
        check_convolution("many channels" + order, last, {1, 30, 3, 3}, {135, 30, 3, 3}, 1, {0, 1},
                          {1, 1}, {1, 1});
        check_convolution("depthwise" + order, last, {1, 19, 6, 6}, {38, 1, 3, 3}, 19, {2, 2},
                          {2, 2}, {2, 2});
        check_convolution("wide strides" + order, last, {2, 3, 2, 9}, {4, 3, 1, 2}, 1, {0, 0},
                          {4, 3}, {1, 1});
        check_convolution("3-D" + order, last, {2, 2, 5, 4, 6}, {3, 2, 2, 3, 2}, 1, {1, 1, 0},
                          {2, 1, 3}, {1, 1, 2});
        check_convolution("1-D" + order, last, {2, 2, 11}, {3, 2, 4}, 1, {2}, {2}, {1});
    }
    for(auto mode : {miopenPoolingMax, miopenPoolingAverage, miopenPoolingAverageInclusive})
        check_pooling(mode);
    check_normalization();
    for(int mode = 0; mode <= miopenActivationELU; mode++)
        check_activation(mode);
    std::printf("%d wrong\n", failures);

    // The virtual GPU does not cover an epilogue, so this ends the run.
    void* how      = nullptr;
    const int relu = 2;
    call("hipblasLtMatmulDescCreate", &how, 2, 0);
    return call("hipblasLtMatmulDescSetAttribute", how, 2, &relu, sizeof relu);
}
