/* Kernels: their names, and the several ways in which CUDA has launched them over the years. */
#include "dry.h"

#include <stdio.h>

typedef struct Kernel {
  const void *function;
  const char *name;
  struct Kernel *next;
} Kernel;

#define BUCKETS 4093
static Kernel *kernels[BUCKETS];

/* Each library registers its kernels as it loads, and the loader runs one library at a time. */
API void __cudaRegisterFunction(void **module, const void *function, char *stub, const char *name) {
  Kernel **bucket = &kernels[(uintptr_t)function % BUCKETS], *kernel = malloc(sizeof *kernel);
  *kernel = (Kernel){function, name, *bucket};
  *bucket = kernel;
}

static const char *name_of(const void *function) {
  for (Kernel *k = kernels[(uintptr_t)function % BUCKETS]; k; k = k->next)
    if (k->function == function) return k->name;
  return "unnamed kernel";
}

API void **__cudaRegisterFatBinary(void) {
  static void *module;
  return &module;
}

DOES_NOTHING(__cudaRegisterFatBinaryEnd)
DOES_NOTHING(__cudaUnregisterFatBinary)
DOES_NOTHING(__cudaRegisterVar)
DOES_NOTHING(__cudaRegisterManagedVar)
DOES_NOTHING(__cudaRegisterTexture)
DOES_NOTHING(__cudaRegisterSurface)

static bool within(dim3 size, unsigned x, unsigned y, unsigned z) {
  return size.x && size.y && size.z && size.x <= x && size.y <= y && size.z <= z;
}

/* No operator of torch's launched it, so the CPU has nothing to run in its place. */
static int refuse_kernel(const char *kernel) {
  char what[400], *name = demangle(kernel);
  snprintf(what, sizeof what, "the custom kernel %s", name ? name : kernel);
  free(name);
  return refuse(what);
}

int launch(const char *kernel, dim3 grid, dim3 block) {
  int error = trouble() == NO_KERNEL_IMAGE ? NO_KERNEL_IMAGE : bind_context();
  if (error) return error;
  /* Every GPU refuses these on the host, so an empty or oversized launch is a true failure. */
  if (!within(grid, INT32_MAX, 65535, 65535) || !within(block, 1024, 1024, 64) ||
      block.x * block.y * block.z > 1024)
    return INVALID_CONFIGURATION;
  record_launch(kernel, grid, block);
  if (progress == BEGUN) progress = LAUNCHED;
  /* torch.cuda._sleep's kernel writes nothing. */
  if (progress != OUTSIDE || (computing && strstr(kernel, "spin_kernel"))) return SUCCESS;
  forget_values();
  return computing ? refuse_kernel(kernel) : SUCCESS;
}

API int cudaLaunchKernel(const void *function, dim3 grid, dim3 block) {
  int error = launch(name_of(function), grid, block);
  return error ? fail(error) : SUCCESS;
}

typedef struct { dim3 grid, block; } Configuration;
static __thread Configuration pending; /* what stood between <<< and >>> */

/* CUDA 9.0 */
API int cudaConfigureCall(dim3 grid, dim3 block) {
  pending = (Configuration){grid, block};
  return SUCCESS;
}
DOES_NOTHING(cudaSetupArgument)
API int cudaLaunch(const void *function) {
  return cudaLaunchKernel(function, pending.grid, pending.block);
}

/* CUDA 9.2 and later */
API int __cudaPushCallConfiguration(dim3 grid, dim3 block) {
  return cudaConfigureCall(grid, block);
}
API int __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, void **stream) {
  *grid = pending.grid;
  *block = pending.block;
  *shared = 0;
  *stream = NULL;
  return SUCCESS;
}
API int cudaLaunchKernelExC(const Configuration *how, const void *function) {
  return cudaLaunchKernel(function, how->grid, how->block);
}

/* CUDA 13 */
API int __cudaGetKernel(const void **kernel, const void *function) {
  *kernel = function;
  return SUCCESS;
}
API int __cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block) {
  return cudaLaunchKernel(kernel, grid, block);
}

/* The start of cudaFuncAttributes, which every version shares. */
typedef struct {
  size_t shared_bytes, constant_bytes, local_bytes;
  int threads_per_block, registers, ptx_version, binary_version;
  int cache_mode, dynamic_shared_bytes, carveout;
} FunctionAttributes;

API int cudaFuncGetAttributes(FunctionAttributes *into) {
  int version = cuda_version() >= 11000 ? 80 : 70;
  *into = (FunctionAttributes){.threads_per_block = 1024, .registers = 32, .ptx_version = version,
                               .binary_version = version, .dynamic_shared_bytes = 49152};
  return SUCCESS;
}

DOES_NOTHING(cudaFuncSetAttribute)
DOES_NOTHING(cudaFuncSetCacheConfig)
API int cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks) { *blocks = 2; return SUCCESS; }
API int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks);
}
