// rocBLAS, hipBLASLt, MIOpen and HSA for a GPU that is not there. Every problem has one solution,
// which needs no workspace and computes nothing. A part is left out if its library's headers are.
#include "calls.hpp"

#include <hip/hip_version.h>

#include <cstring>
#include <vector>

#if __has_include(<rocblas/rocblas.h>)
#define ROCBLAS_BETA_FEATURES_API
#include <rocblas/rocblas.h>

// The parameters that describe a product. The arguments are those of each matrix's layout.
#define MGX_PRODUCT(...)                                                                      \
    rocblas_handle, rocblas_operation, rocblas_operation, rocblas_int, rocblas_int,           \
        rocblas_int, const void*, const void*, rocblas_datatype, __VA_ARGS__, const void*,    \
        rocblas_datatype, __VA_ARGS__, const void*, const void*, rocblas_datatype, __VA_ARGS__, \
        void*, rocblas_datatype, __VA_ARGS__

static rocblas_status one_solution(rocblas_int* list, rocblas_int* size)
{
    if(list != nullptr)
        list[0] = 1;
    return *size = 1, rocblas_status_success;
}

extern "C" rocblas_status rocblas_gemm_ex_get_solutions(MGX_PRODUCT(rocblas_int),
                                                        rocblas_datatype,
                                                        rocblas_gemm_algo,
                                                        uint32_t,
                                                        rocblas_int* list,
                                                        rocblas_int* size)
{
    return one_solution(list, size);
}

extern "C" rocblas_status
rocblas_gemm_strided_batched_ex_get_solutions(MGX_PRODUCT(rocblas_int, rocblas_stride),
                                              rocblas_int,
                                              rocblas_datatype,
                                              rocblas_gemm_algo,
                                              uint32_t,
                                              rocblas_int* list,
                                              rocblas_int* size)
{
    return one_solution(list, size);
}

MGX_CREATES(rocblas_create_handle)
MGX_SUCCEEDS(rocblas_destroy_handle)
MGX_SUCCEEDS(rocblas_initialize)
MGX_SUCCEEDS(rocblas_set_stream)
MGX_LAUNCHES(rocblas_gemm_ex)
MGX_LAUNCHES(rocblas_gemm_ex3)
MGX_LAUNCHES(rocblas_gemm_strided_batched_ex)
MGX_LAUNCHES(rocblas_gemm_strided_batched_ex3)
#endif

#if __has_include(<hipblaslt/hipblaslt-ext.hpp>)
#include <hipblaslt/hipblaslt-ext.hpp>

using heuristic = hipblasLtMatmulHeuristicResult_t;

MGX_DEFINE(hipblasLtMatmulAlgoGetHeuristic,
           (void*, void*, void*, void*, void*, void*, void*, int, heuristic* found, int* count))
{
    return found[0] = {}, *count = 1, 0;
}

namespace hipblaslt_ext {

// Up to ROCm 6.0 the types have other names, and MIGraphX does not use the library.
#if HIPBLASLT_VERSION_MAJOR > 0 or HIPBLASLT_VERSION_MINOR >= 7
hipblasStatus_t getAllAlgos(hipblasLtHandle_t,
                            GemmType,
                            hipblasOperation_t,
                            hipblasOperation_t,
                            hipDataType,
                            hipDataType,
                            hipDataType,
                            hipDataType,
                            hipblasComputeType_t,
                            std::vector<heuristic>& found)
{
    return found.assign(1, {}), HIPBLAS_STATUS_SUCCESS;
}
#endif

hipblasStatus_t
getAlgosFromIndex(hipblasLtHandle_t, std::vector<int>& indices, std::vector<heuristic>& found)
{
    return found.assign(indices.size(), {}), HIPBLAS_STATUS_SUCCESS;
}

int getIndexFromAlgo(hipblasLtMatmulAlgo_t&) { return 1; }

hipblasStatus_t matmulIsAlgoSupported(hipblasLtHandle_t,
                                      hipblasLtMatmulDesc_t,
                                      const void*,
                                      hipblasLtMatrixLayout_t,
                                      hipblasLtMatrixLayout_t,
                                      const void*,
                                      hipblasLtMatrixLayout_t,
                                      hipblasLtMatrixLayout_t,
                                      hipblasLtMatmulAlgo_t&,
                                      std::size_t& workspace)
{
    return workspace = 0, HIPBLAS_STATUS_SUCCESS;
}

} // namespace hipblaslt_ext

MGX_CREATES(hipblasLtCreate)
MGX_CREATES(hipblasLtMatmulDescCreate)
MGX_CREATES(hipblasLtMatmulPreferenceCreate)
MGX_CREATES(hipblasLtMatrixLayoutCreate)
MGX_SUCCEEDS(hipblasLtDestroy)
MGX_SUCCEEDS(hipblasLtMatmulDescDestroy)
MGX_SUCCEEDS(hipblasLtMatmulDescSetAttribute)
MGX_SUCCEEDS(hipblasLtMatmulPreferenceDestroy)
MGX_SUCCEEDS(hipblasLtMatmulPreferenceSetAttribute)
MGX_SUCCEEDS(hipblasLtMatrixLayoutDestroy)
MGX_SUCCEEDS(hipblasLtMatrixLayoutSetAttribute)
MGX_LAUNCHES(hipblasLtMatmul)
#endif

#if __has_include(<miopen/miopen.h>)
#include <miopen/miopen.h>

miopenStatus_t miopenFindSolutions(miopenHandle_t,
                                   miopenProblem_t,
                                   miopenFindOptions_t,
                                   miopenSolution_t* solutions,
                                   std::size_t* count,
                                   std::size_t)
{
    solutions[0] = static_cast<miopenSolution_t>(mgx::handle());
    return *count = 1, miopenStatusSuccess;
}

miopenStatus_t miopenGetSolutionSize(miopenSolution_t, std::size_t* bytes)
{
    return *bytes = 1, miopenStatusSuccess;
}

miopenStatus_t miopenSaveSolution(miopenSolution_t, char* saved)
{
    return *saved = 1, miopenStatusSuccess;
}

miopenStatus_t miopenGetSolutionWorkspaceSize(miopenSolution_t, std::size_t* bytes)
{
    return *bytes = 0, miopenStatusSuccess;
}

#define MGX_NEEDS_NO_WORKSPACE(symbol) \
    MGX_DEFINE(symbol, (void*, void*, void*, void*, void*, std::size_t* bytes)) { return *bytes = 0; }
#define MGX_ADDS_TO_PLAN(symbol) \
    MGX_DEFINE(symbol, (void*, void** made)) { return *made = mgx::handle(), 0; }

MGX_NEEDS_NO_WORKSPACE(miopenConvolutionBackwardDataGetWorkSpaceSize)
MGX_NEEDS_NO_WORKSPACE(miopenConvolutionForwardGetWorkSpaceSize)
MGX_ADDS_TO_PLAN(miopenCreateOpActivationForward)
MGX_ADDS_TO_PLAN(miopenCreateOpBiasForward)
MGX_ADDS_TO_PLAN(miopenCreateOpConvForward)

MGX_CREATES(miopenCreate)
MGX_CREATES(miopenCreateActivationDescriptor)
MGX_CREATES(miopenCreateConvProblem)
MGX_CREATES(miopenCreateConvolutionDescriptor)
MGX_CREATES(miopenCreateFindOptions)
MGX_CREATES(miopenCreateFusionPlan)
MGX_CREATES(miopenCreateLRNDescriptor)
MGX_CREATES(miopenCreateOperatorArgs)
MGX_CREATES(miopenCreatePoolingDescriptor)
MGX_CREATES(miopenCreateTensorDescriptor)
MGX_CREATES(miopenCreateWithStream)
MGX_CREATES(miopenLoadSolution)

MGX_SUCCEEDS(miopenCompileFusionPlan)
MGX_SUCCEEDS(miopenDestroy)
MGX_SUCCEEDS(miopenDestroyActivationDescriptor)
MGX_SUCCEEDS(miopenDestroyConvolutionDescriptor)
MGX_SUCCEEDS(miopenDestroyFindOptions)
MGX_SUCCEEDS(miopenDestroyFusionPlan)
MGX_SUCCEEDS(miopenDestroyLRNDescriptor)
MGX_SUCCEEDS(miopenDestroyOperatorArgs)
MGX_SUCCEEDS(miopenDestroyPoolingDescriptor)
MGX_SUCCEEDS(miopenDestroyProblem)
MGX_SUCCEEDS(miopenDestroySolution)
MGX_SUCCEEDS(miopenDestroyTensorDescriptor)
MGX_SUCCEEDS(miopenHiddenSetConvolutionFindMode)
MGX_SUCCEEDS(miopenInitConvolutionNdDescriptor)
MGX_SUCCEEDS(miopenSetActivationDescriptor)
MGX_SUCCEEDS(miopenSetConvolutionGroupCount)
MGX_SUCCEEDS(miopenSetFindOptionPreallocatedTensor)
MGX_SUCCEEDS(miopenSetFindOptionPreallocatedWorkspace)
MGX_SUCCEEDS(miopenSetFindOptionTuning)
MGX_SUCCEEDS(miopenSetLRNDescriptor)
MGX_SUCCEEDS(miopenSetNdPoolingDescriptor)
MGX_SUCCEEDS(miopenSetOpArgsActivForward)
MGX_SUCCEEDS(miopenSetOpArgsBiasForward)
MGX_SUCCEEDS(miopenSetOpArgsConvForward)
MGX_SUCCEEDS(miopenSetProblemTensorDescriptor)
MGX_SUCCEEDS(miopenSetStream)
MGX_SUCCEEDS(miopenSetTensorDescriptor)

MGX_LAUNCHES(miopenActivationForward)
MGX_LAUNCHES(miopenExecuteFusionPlan)
MGX_LAUNCHES(miopenLRNForward)
MGX_LAUNCHES(miopenPoolingForward)
MGX_LAUNCHES(miopenRunSolution)
#endif

// MIGraphX asks HSA for the number of chiplets, which it hands to rocMLIR.
#if __has_include(<hsa/hsa_ext_amd.h>) and HIP_VERSION_MAJOR >= 6
#include <hsa/hsa_ext_amd.h>

hsa_status_t hsa_iterate_agents(hsa_status_t (*visit)(hsa_agent_t, void*), void* data)
{
    return visit(hsa_agent_t{1}, data);
}

hsa_status_t hsa_agent_get_info(hsa_agent_t, hsa_agent_info_t asked, void* answer)
{
    if(asked == HSA_AGENT_INFO_DEVICE)
        *static_cast<hsa_device_type_t*>(answer) = HSA_DEVICE_TYPE_GPU;
    else if(asked == static_cast<hsa_agent_info_t>(HSA_AMD_AGENT_INFO_NUM_XCC))
        *static_cast<uint32_t*>(answer) = mgx::number("MGX_VIRTUAL_CHIPLETS");
    else if(asked == HSA_AGENT_INFO_CACHE_SIZE)
        std::memset(answer, 0, 4 * sizeof(uint32_t)); // which means that none is known
    else
        untestable("the virtual GPU does not cover this attribute of hsa_agent_get_info");
    return HSA_STATUS_SUCCESS;
}

MGX_SUCCEEDS(hsa_init)
MGX_SUCCEEDS(hsa_shut_down)
#endif
