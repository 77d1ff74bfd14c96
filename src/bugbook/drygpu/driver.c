/* The driver. This library calls itself libcuda.so.1, so the loader never looks for the real one.
 * Kernels compiled at run time, by torch or by Triton, are launched through it. */
#include "dry.h"

#include <dlfcn.h>
#include <stdio.h>

API int cuDeviceGet(int *device, int number) { *device = number; return SUCCESS; }
API int cuDeviceGetCount(int *count) { *count = device_count(); return SUCCESS; }
API int cuStreamIsCapturing(void *stream, int *status) { *status = 0; return SUCCESS; }
API int cuCtxGetLimit(size_t *limit) { *limit = 0; return SUCCESS; }
DOES_NOTHING(cuCtxSetLimit)
API int cuDeviceGetAttribute(int *value, int which) { *value = attribute(which); return SUCCESS; }

/* A function is its name. */
API int cuModuleLoadData(void **module) {
  *module = module;
  return has_context() ? SUCCESS : INVALID_CONTEXT;
}
API int cuModuleLoad(void **module) { return cuModuleLoadData(module); }
API int cuModuleLoadDataEx(void **module) { return cuModuleLoadData(module); }
API int cuModuleGetFunction(char **function, void *module, const char *name) {
  *function = strdup(name);
  return SUCCESS;
}
DOES_NOTHING(cuModuleUnload)
DOES_NOTHING(cuFuncSetAttribute)
DOES_NOTHING(cuFuncSetCacheConfig)

API int cuFuncGetAttribute(int *value, int which) {
  enum { THREADS_PER_BLOCK = 0, REGISTERS = 4 };
  *value = which == THREADS_PER_BLOCK ? 1024 : which == REGISTERS ? 32 : 0;
  return SUCCESS;
}

static int launch_in_context(const char *function, dim3 grid, dim3 block) {
  int error = has_context() ? launch(function, grid, block) : INVALID_CONTEXT;
  return error == INVALID_CONFIGURATION ? INVALID_VALUE : error;
}

API int cuLaunchKernel(const char *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                       unsigned block_x, unsigned block_y, unsigned block_z) {
  dim3 grid = {grid_x, grid_y, grid_z}, block = {block_x, block_y, block_z};
  return launch_in_context(function, grid, block);
}

API int cuLaunchKernelEx(const dim3 *sizes, const char *function) {
  return launch_in_context(function, sizes[0], sizes[1]);
}

static int missing(void) { return refuse("a function of CUDA's driver that it used"); }
API int cuMemAddressReserve(void) { return refuse("the allocator setting expandable_segments"); }

/* torch looks up driver functions through the runtime, and insists on some that it may not call.
 * It does so on the way to its out-of-memory error. */
API int cudaGetDriverEntryPoint(const char *name, void **function, unsigned long long flags,
                                int *status) {
  bool required = strstr(name, "cuMem") == name || strstr(name, "cuStreamWrite") == name;
  *function = dlsym(RTLD_DEFAULT, name) ?: required ? (void *)missing : NULL;
  if (status && cuda_version() >= 12000) *status = *function ? 0 : 1;
  return SUCCESS;
}

API int cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                         unsigned long long flags, int *status) {
  return cudaGetDriverEntryPoint(name, function, flags, status);
}

/* NVIDIA's own runtime starts by asking for these. It is reached by a call that is defined nowhere
 * here, or by a library that has a copy of the runtime linked into it. */
static const char *library_of(void *code) {
  Dl_info library = {0};
  dladdr(code, &library);
  return library.dli_fname ? basename(library.dli_fname) : "the program";
}
#define CALLER library_of(__builtin_return_address(0))

static int refuse_runtime(const char *library) {
  /* NVRTC only looks for a driver, and compiles just as well without one. */
  if (strstr(library, "libnvrtc")) return NOT_SUPPORTED;
  char what[400];
  snprintf(what, sizeof what, "a way to replace the CUDA runtime that is linked into %s", library);
  return refuse(strstr(library, "libcudart") ? "a part of CUDA that it used" : what);
}

API int cuGetProcAddress(void) { return refuse_runtime(CALLER); }
API int cuGetProcAddress_v2(void) { return refuse_runtime(CALLER); }
API int cuGetExportTable(void) { return refuse_runtime(CALLER); }

/* Triton asks for these two as well, directly or through ctypes, and needs no runtime after them. */
static int refuse_unless_triton(const char *library) {
  return strstr(library, "cuda_utils") || strstr(library, "ffi") ? SUCCESS : refuse_runtime(library);
}

API int cuInit(void) {
  int error = refuse_unless_triton(CALLER);
  return error ? error : initialize();
}

API int cuDriverGetVersion(int *version) {
  int error = refuse_unless_triton(CALLER);
  if (!error) *version = cuda_version();
  return error;
}
