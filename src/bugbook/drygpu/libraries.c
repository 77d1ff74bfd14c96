/* NVIDIA's libraries, which a dry GPU lacks. */
#include "dry.h"

#define LACKS(name, what) API int name(void) { refuse(what); return 1; }

LACKS(cublasLtCreate, "cuBLAS")
LACKS(cudnnCreate, "cuDNN")
LACKS(cufftCreate, "cuFFT")
LACKS(curandCreateGenerator, "cuRAND")
LACKS(cusolverDnCreate, "cuSOLVER")
LACKS(cusolverSpCreate, "cuSOLVER")
LACKS(cusparseCreate, "cuSPARSE")
LACKS(cuIpcOpenMemHandle, "sharing GPU memory between processes") /* numba insists on it */
LACKS(ncclGetUniqueId, "NCCL (use the gloo backend)")
LACKS(ncclCommInitAll, "NCCL")

#define RUNTIME_LACKS(name, what) API int name(void) { return fail(refuse(what)); }

RUNTIME_LACKS(cudaStreamBeginCapture, "CUDA graphs")
RUNTIME_LACKS(cudaIpcGetMemHandle, "sharing GPU memory between processes")
RUNTIME_LACKS(cudaMallocManaged, "managed memory")
RUNTIME_LACKS(cudaDeviceGetDefaultMemPool, "the allocator setting backend:cudaMallocAsync")

/* Where the CPU computes, matrix products pass for launches, so that torch goes on to allocate
 * cuBLAS's workspace as it would on a GPU. */
API int cublasCreate_v2(void **handle) {
  *handle = NULL;
  return computing ? SUCCESS : (refuse("cuBLAS"), 1);
}

DOES_NOTHING(cublasDestroy_v2)
DOES_NOTHING(cublasSetStream_v2)
DOES_NOTHING(cublasSetWorkspace_v2)
DOES_NOTHING(cublasSetMathMode)
DOES_NOTHING(cublasSetPointerMode_v2)
DOES_NOTHING(cublasSetSmCountTarget)
API int cublasGetMathMode(void *handle, int *mode) { *mode = 0; return SUCCESS; }
API int cublasGetPointerMode_v2(void *handle, int *mode) { *mode = 0; return SUCCESS; }

API int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c,
                                       void *d, void *preference, int wanted, void *results,
                                       int *found) {
  *found = 1;
  return SUCCESS;
}

#define LAUNCHES(name) \
  API int name(void) { return launch(#name, (dim3){1, 1, 1}, (dim3){1, 1, 1}) != SUCCESS; }
#define FOR_EACH_TYPE(macro, name) \
  macro(cublasS##name) macro(cublasD##name) macro(cublasC##name) macro(cublasZ##name)

LAUNCHES(cublasLtMatmul)
LAUNCHES(cublasGemmEx)
LAUNCHES(cublasSgemmEx)
LAUNCHES(cublasGemmStridedBatchedEx)
LAUNCHES(cublasDotEx)
LAUNCHES(cublasSdot_v2)
LAUNCHES(cublasDdot_v2)
LAUNCHES(cublasCdotu_v2)
LAUNCHES(cublasCdotc_v2)
LAUNCHES(cublasZdotu_v2)
LAUNCHES(cublasZdotc_v2)
FOR_EACH_TYPE(LAUNCHES, gemm_v2)
FOR_EACH_TYPE(LAUNCHES, gemv_v2)
FOR_EACH_TYPE(LAUNCHES, gemmStridedBatched)
FOR_EACH_TYPE(LAUNCHES, trsm_v2)
FOR_EACH_TYPE(LAUNCHES, trsmBatched)
FOR_EACH_TYPE(LAUNCHES, getrfBatched)

/* These answer on the host as well. */
#define LACKS_CUBLAS(name) LACKS(name, "cuBLAS")
FOR_EACH_TYPE(LACKS_CUBLAS, gelsBatched)
FOR_EACH_TYPE(LACKS_CUBLAS, geqrfBatched)
FOR_EACH_TYPE(LACKS_CUBLAS, getrsBatched)
