// rocBLAS's products. Which solution a caller asks for does not matter.
#if __has_include(<rocblas/rocblas.h>)
#include "../calls.hpp"
#include "product.hpp"

#include <rocblas/internal/rocblas-types.h>

namespace mgx::rocblas {

// These came with the _ex3 functions, and left the headers with them in ROCm 7.
constexpr int datatype_f8 = 170, datatype_bf8 = 171, compute_type_f32 = 300;

struct operand
{
    const void* data;
    int type;
    int leading;
    std::int64_t batch_step = 0;
    int operation           = rocblas_operation_none;

    bool transposed() const { return operation != rocblas_operation_none; }
    bool holds(int rows, int columns) const { return leading >= (transposed() ? columns : rows); }
    bool has_operation() const
    {
        return operation >= rocblas_operation_none and operation <= rocblas_operation_conjugate_transpose;
    }
};

static element element_of(int type)
{
    switch(type)
    {
    case rocblas_datatype_f64_r: return element::f64;
    case rocblas_datatype_f32_r: return element::f32;
    case rocblas_datatype_f16_r: return element::f16;
    case rocblas_datatype_bf16_r: return element::bf16;
    case rocblas_datatype_i8_r: return element::i8;
    case rocblas_datatype_i32_r: return element::i32;
    case datatype_f8: return element::e4m3fnuz;
    case datatype_bf8: return element::e5m2fnuz;
    }
    not_covered("rocBLAS's data type " + std::to_string(type));
}

static matrix matrix_of(const operand& given)
{
    const elements memory{element_of(given.type), given.data};
    return matrix::of_blas(memory, given.transposed(), given.leading, given.batch_step);
}

// The type of alpha and beta. The _ex3 functions name theirs from another enumeration.
static element factor_type(bool ex3, int compute_type)
{
    if(ex3 and compute_type != compute_type_f32)
        not_covered("rocBLAS's compute type " + std::to_string(compute_type));
    return ex3 ? element::f32 : element_of(compute_type);
}

// The combinations that rocBLAS documents.
static bool is_implemented(const product& p, bool ex3, element computed)
{
    const element in = p.a.memory.type, out = p.d.memory.type;
    if(p.c.memory.type != out)
        return false;
    if(ex3)
        return is_fp8(in) and is_fp8(p.b.memory.type) and
               (is_fp8(out) or out == element::f16 or out == element::f32);
    if(p.b.memory.type != in or is_fp8(in) or in == element::i32)
        return false;
    if(in == element::i8)
        return out == element::i32 and computed == element::i32;
    if(is_16_bit(in) and computed == element::f32)
        return out == in or out == element::f32;
    return in != element::bf16 and out == in and computed == in;
}

struct call
{
    const char* name;
    bool ex3;
    int m, n, k, batches;
    const void *alpha, *beta;
    operand a, b, c, d;
    int compute_type;
    std::uint32_t flags;

    rocblas_status run() const
    {
        const std::uint32_t harmless =
            rocblas_gemm_flags_use_cu_efficiency | rocblas_gemm_flags_check_solution_index;
        if((flags & ~harmless) != 0)
            not_covered("the flags " + std::to_string(flags) + " of " + name);
        if(not a.has_operation() or not b.has_operation())
            return rocblas_status_invalid_value;
        if(m < 0 or n < 0 or k < 0 or batches < 0)
            return rocblas_status_invalid_size;
        if(not(a.holds(m, k) and b.holds(k, n) and c.holds(m, n) and d.holds(m, n)))
            return rocblas_status_invalid_size;
        if(m == 0 or n == 0 or batches == 0)
            return rocblas_status_success;
        if((k != 0 and alpha == nullptr) or beta == nullptr or d.data == nullptr)
            return rocblas_status_invalid_pointer;

        const element factors = factor_type(ex3, compute_type);
        const product p{batches, m, n, k,
                        k == 0 ? 0 : scalar(factors, alpha), scalar(factors, beta),
                        matrix_of(a), matrix_of(b), matrix_of(c), matrix_of(d)};
        if((p.beta != 0 and c.data == nullptr) or
           (p.alpha != 0 and (a.data == nullptr or b.data == nullptr)))
            return rocblas_status_invalid_pointer;
        if(c.data == d.data and c.leading != d.leading)
            return rocblas_status_invalid_size;
        if(not is_implemented(p, ex3, factors))
            return rocblas_status_not_implemented;
        if((flags & rocblas_gemm_flags_check_solution_index) == 0)
            p.run(name);
        return rocblas_status_success;
    }
};

#define MGX_GEMM(symbol, ex3)                                                            \
    MGX_DEFINE(symbol,                                                                   \
               (void*, int a_operation, int b_operation, int m, int n, int k,            \
                const void* alpha,                                                       \
                const void* a, int a_type, int lda,                                      \
                const void* b, int b_type, int ldb,                                      \
                const void* beta,                                                        \
                const void* c, int c_type, int ldc,                                      \
                void* d, int d_type, int ldd,                                            \
                int compute_type, int, int, std::uint32_t flags))                        \
    {                                                                                    \
        return call{#symbol, ex3, m, n, k, 1, alpha, beta,                               \
                    {a, a_type, lda, 0, a_operation}, {b, b_type, ldb, 0, b_operation},  \
                    {c, c_type, ldc}, {d, d_type, ldd}, compute_type, flags}.run();      \
    }

#define MGX_BATCHED_GEMM(symbol, ex3)                                                    \
    MGX_DEFINE(symbol,                                                                   \
               (void*, int a_operation, int b_operation, int m, int n, int k,            \
                const void* alpha,                                                       \
                const void* a, int a_type, int lda, rocblas_stride a_step,               \
                const void* b, int b_type, int ldb, rocblas_stride b_step,               \
                const void* beta,                                                        \
                const void* c, int c_type, int ldc, rocblas_stride c_step,               \
                void* d, int d_type, int ldd, rocblas_stride d_step,                     \
                int batches, int compute_type, int, int, std::uint32_t flags))           \
    {                                                                                    \
        return call{#symbol, ex3, m, n, k, batches, alpha, beta,                         \
                    {a, a_type, lda, a_step, a_operation},                               \
                    {b, b_type, ldb, b_step, b_operation},                               \
                    {c, c_type, ldc, c_step}, {d, d_type, ldd, d_step},                  \
                    compute_type, flags}.run();                                          \
    }

MGX_GEMM(rocblas_gemm_ex, false)
MGX_GEMM(rocblas_gemm_ex3, true)
MGX_BATCHED_GEMM(rocblas_gemm_strided_batched_ex, false)
MGX_BATCHED_GEMM(rocblas_gemm_strided_batched_ex3, true)

} // namespace mgx::rocblas
#endif
