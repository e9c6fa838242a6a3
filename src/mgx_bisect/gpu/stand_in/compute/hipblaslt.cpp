// hipBLASLt's product, with the descriptors that it needs. Which algorithm a caller asks for does
// not matter.
#if __has_include(<hipblaslt/hipblaslt.h>)
#include <hipblaslt/hipblaslt.h>

// Up to ROCm 6.0 the types have other names, and MIGraphX does not use the library.
#if HIPBLASLT_VERSION_MAJOR > 0 or HIPBLASLT_VERSION_MINOR >= 7
#include "../calls.hpp"
#include "product.hpp"

#include <cstring>

namespace mgx::hipblaslt {

// By number, since older headers may lack them.
constexpr int layout_order = 3, by_columns = 0;

struct layout
{
    int type;
    std::int64_t rows, columns, leading;
    std::int32_t batches    = 1;
    std::int64_t batch_step = 0;
};

struct operation
{
    int compute_type, factor_type;
    std::int32_t on_a = HIPBLAS_OP_N, on_b = HIPBLAS_OP_N;
};

static element element_of(int type)
{
    switch(type)
    {
    case HIP_R_64F: return element::f64;
    case HIP_R_32F: return element::f32;
    case HIP_R_16F: return element::f16;
    case HIP_R_16BF: return element::bf16;
    case HIP_R_8I: return element::i8;
    case HIP_R_32I: return element::i32;
    // By number, since older headers lack them.
    case 28: return element::e4m3fn;
    case 29: return element::e5m2;
    case 1000: return element::e4m3fnuz;
    case 1001: return element::e5m2fnuz;
    }
    not_covered("hipBLASLt's data type " + std::to_string(type));
}

static matrix matrix_of(const void* data, const layout& given, int operation = HIPBLAS_OP_N)
{
    const elements memory{element_of(given.type), data};
    return matrix::of_blas(memory, operation != HIPBLAS_OP_N, given.leading, given.batch_step);
}

// What hipBLASLt does with other types depends on its release and on the GPU.
static bool is_covered(const product& p, int compute_type, element factors)
{
    const element a = p.a.memory.type, b = p.b.memory.type, out = p.d.memory.type;
    if(p.c.memory.type != out or (a != b and not(is_fp8(a) and is_fp8(b))))
        return false;
    switch(compute_type)
    {
    case HIPBLAS_COMPUTE_64F: return factors == element::f64 and a == factors and out == factors;
    case HIPBLAS_COMPUTE_32I: return factors == element::i32 and a == element::i8 and out == factors;
    case HIPBLAS_COMPUTE_32F:
        return factors == element::f32 and not needs_double(a) and not needs_double(out) and
               (out == a or out == factors or is_fp8(a));
    }
    return false;
}

// A larger value is taken by its first bytes: MIGraphX gives the count of batches in eight.
template <class T>
static hipblasStatus_t set(T& attribute, const void* value, std::size_t bytes)
{
    if(value == nullptr or bytes < sizeof attribute)
        return HIPBLAS_STATUS_INVALID_VALUE;
    return std::memcpy(&attribute, value, sizeof attribute), HIPBLAS_STATUS_SUCCESS;
}

// For an attribute of which only the default is covered.
static hipblasStatus_t keep(std::int32_t usual, const char* name, const void* value, std::size_t bytes)
{
    std::int32_t asked           = usual;
    const hipblasStatus_t status = set(asked, value, bytes);
    if(asked != usual)
        not_covered(std::string{"hipBLASLt's "} + name + " " + std::to_string(asked));
    return status;
}

MGX_DEFINE(hipblasLtMatrixLayoutCreate,
           (layout** made, int type, std::int64_t rows, std::int64_t columns, std::int64_t leading))
{
    return *made = new layout{type, rows, columns, leading}, HIPBLAS_STATUS_SUCCESS;
}

MGX_DEFINE(hipblasLtMatrixLayoutSetAttribute,
           (layout* changed, int attribute, const void* value, std::size_t bytes))
{
    switch(attribute)
    {
    case HIPBLASLT_MATRIX_LAYOUT_BATCH_COUNT: return set(changed->batches, value, bytes);
    case HIPBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: return set(changed->batch_step, value, bytes);
    case layout_order: return keep(by_columns, "order", value, bytes);
    }
    not_covered("the attribute " + std::to_string(attribute) + " of hipblasLtMatrixLayoutSetAttribute");
}

MGX_DEFINE(hipblasLtMatrixLayoutDestroy, (layout* ended)) { return delete ended, HIPBLAS_STATUS_SUCCESS; }

MGX_DEFINE(hipblasLtMatmulDescCreate, (operation** made, int compute_type, int factor_type))
{
    return *made = new operation{compute_type, factor_type}, HIPBLAS_STATUS_SUCCESS;
}

MGX_DEFINE(hipblasLtMatmulDescSetAttribute,
           (operation* changed, int attribute, const void* value, std::size_t bytes))
{
    switch(attribute)
    {
    case HIPBLASLT_MATMUL_DESC_TRANSA: return set(changed->on_a, value, bytes);
    case HIPBLASLT_MATMUL_DESC_TRANSB: return set(changed->on_b, value, bytes);
    case HIPBLASLT_MATMUL_DESC_EPILOGUE: return keep(HIPBLASLT_EPILOGUE_DEFAULT, "epilogue", value, bytes);
    }
    not_covered("the attribute " + std::to_string(attribute) + " of hipblasLtMatmulDescSetAttribute");
}

MGX_DEFINE(hipblasLtMatmulDescDestroy, (operation* ended)) { return delete ended, HIPBLAS_STATUS_SUCCESS; }

// Unlike rocBLAS, hipBLASLt checks no leading dimension, and takes the sizes from D and A alone.
MGX_DEFINE(hipblasLtMatmul,
           (void*, const operation* how, const void* alpha,
            const void* a, const layout* of_a,
            const void* b, const layout* of_b,
            const void* beta,
            const void* c, const layout* of_c,
            void* d, const layout* of_d))
{
    if(how == nullptr)
        return HIPBLAS_STATUS_NOT_INITIALIZED;
    for(const layout* each : {of_d, of_a, of_b, of_c})
    {
        if(each == nullptr)
            return HIPBLAS_STATUS_NOT_INITIALIZED;
        if(each->batches < 1 or each->batches != of_d->batches or each->batch_step < 0)
            return HIPBLAS_STATUS_INVALID_VALUE;
    }
    if(of_d->rows == 0 or of_d->columns == 0)
        return HIPBLAS_STATUS_SUCCESS;
    const std::int64_t depth = how->on_a == HIPBLAS_OP_N ? of_a->columns : of_a->rows;
    if(alpha == nullptr or beta == nullptr or c == nullptr or d == nullptr or
       (depth != 0 and (a == nullptr or b == nullptr)))
        return HIPBLAS_STATUS_INVALID_VALUE;

    const element factors = element_of(how->factor_type);
    const product p{of_d->batches, of_d->rows, of_d->columns, depth,
                    scalar(factors, alpha), scalar(factors, beta),
                    matrix_of(a, *of_a, how->on_a), matrix_of(b, *of_b, how->on_b),
                    matrix_of(c, *of_c), matrix_of(d, *of_d)};
    if(not is_covered(p, how->compute_type, factors))
        not_covered("hipblasLtMatmul from " + name_of(p.a.memory.type) + " and " +
                    name_of(p.b.memory.type) + " to " + name_of(p.d.memory.type) +
                    " with the compute type " + std::to_string(how->compute_type));
    p.run("hipblasLtMatmul");
    return HIPBLAS_STATUS_SUCCESS;
}

} // namespace mgx::hipblaslt
#endif
#endif
