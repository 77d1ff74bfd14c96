/* The devices, their errors, streams and events. */
#include "dry.h"

#include <math.h>

static __thread int last_error;

int fail(int error) { return last_error = error; }
API int cudaPeekAtLastError(void) { return last_error; }

API int cudaGetLastError(void) {
  int error = last_error;
  last_error = SUCCESS;
  return error;
}

static const struct { int code; const char *name, *text; } errors[] = {
    {SUCCESS, "cudaSuccess", "no error"},
    {INVALID_VALUE, "cudaErrorInvalidValue", "invalid argument"},
    {OUT_OF_MEMORY, "cudaErrorMemoryAllocation", "out of memory"},
    {NOT_INITIALIZED, "cudaErrorInitializationError", "initialization error"},
    {INVALID_CONFIGURATION, "cudaErrorInvalidConfiguration", "invalid configuration argument"},
    {35, "cudaErrorInsufficientDriver",
     "CUDA driver version is insufficient for CUDA runtime version"},
    {DEVICES_UNAVAILABLE, "cudaErrorDevicesUnavailable",
     "CUDA-capable device(s) is/are busy or unavailable"},
    {NO_DEVICE, "cudaErrorNoDevice", "no CUDA-capable device is detected"},
    {INVALID_DEVICE, "cudaErrorInvalidDevice", "invalid device ordinal"},
    {INVALID_CONTEXT, "cudaErrorDeviceUninitialized", "invalid device context"},
    {NO_KERNEL_IMAGE, "cudaErrorNoKernelImageForDevice",
     "no kernel image is available for execution on the device"},
    {802, "cudaErrorSystemNotReady", "system not yet initialized"},
    {803, "cudaErrorSystemDriverMismatch",
     "system has unsupported display driver / cuda driver combination"},
    {804, "cudaErrorCompatNotSupportedOnDevice",
     "forward compatibility was attempted on non supported HW"},
};

API const char *cudaGetErrorString(int error) {
  for (size_t i = 0; i < sizeof errors / sizeof *errors; i++)
    if (errors[i].code == error) return errors[i].text;
  return refusal;
}

API const char *cudaGetErrorName(int error) {
  for (size_t i = 0; i < sizeof errors / sizeof *errors; i++)
    if (errors[i].code == error) return errors[i].name;
  return "cudaErrorNotSupported";
}

API int cuGetErrorString(int error, const char **text) {
  *text = cudaGetErrorString(error);
  return SUCCESS;
}

API int cudaDriverGetVersion(int *version) { *version = cuda_version(); return SUCCESS; }
API int cudaRuntimeGetVersion(int *version) { *version = cuda_version(); return SUCCESS; }
API int cudaDeviceCanAccessPeer(int *can) { *can = 0; return SUCCESS; }

enum {
  THREADS_PER_BLOCK = 1, BLOCK_X, BLOCK_Y, BLOCK_Z, GRID_X, GRID_Y, GRID_Z, SHARED_PER_BLOCK,
  CONSTANT_MEMORY, WARP_SIZE, MAX_PITCH, REGISTERS_PER_BLOCK, CLOCK_RATE, TEXTURE_ALIGNMENT,
  PROCESSORS = 16, MEMORY_CLOCK_RATE = 36, BUS_WIDTH, L2_CACHE, THREADS_PER_PROCESSOR,
  UNIFIED_ADDRESSING = 41, MAJOR = 75, MINOR, SHARED_PER_PROCESSOR = 81, REGISTERS_PER_PROCESSOR,
  SHARED_PER_BLOCK_OPT_IN = 97, BLOCKS_PER_PROCESSOR = 106, ATTRIBUTES
};

/* The limits of an A100. */
static const int attributes[ATTRIBUTES] = {
    [THREADS_PER_BLOCK] = 1024, [BLOCK_X] = 1024, [BLOCK_Y] = 1024, [BLOCK_Z] = 64,
    [GRID_X] = INT32_MAX, [GRID_Y] = 65535, [GRID_Z] = 65535, [WARP_SIZE] = 32,
    [SHARED_PER_BLOCK] = 49152, [SHARED_PER_BLOCK_OPT_IN] = 166912, [SHARED_PER_PROCESSOR] = 167936,
    [REGISTERS_PER_BLOCK] = 65536, [REGISTERS_PER_PROCESSOR] = 65536,
    [PROCESSORS] = 108, [THREADS_PER_PROCESSOR] = 2048, [BLOCKS_PER_PROCESSOR] = 32,
    [CONSTANT_MEMORY] = 65536, [MAX_PITCH] = INT32_MAX, [TEXTURE_ALIGNMENT] = 512,
    [CLOCK_RATE] = 1410000, [MEMORY_CLOCK_RATE] = 1593000, [BUS_WIDTH] = 5120,
    [L2_CACHE] = 40 << 20, [UNIFIED_ADDRESSING] = 1,
};

int attribute(int which) {
  int usual = cuda_version() >= 11000 ? 80 : 70; /* older builds know no A100 */
  if (which == MAJOR || which == MINOR) {
    int capability = setting("BUGBOOK_DRY_CAPABILITY") ?: usual;
    return which == MAJOR ? capability / 10 : capability % 10;
  }
  return which >= 0 && which < ATTRIBUTES ? attributes[which] : 0;
}

API int cudaDeviceGetAttribute(int *value, int which) { *value = attribute(which); return SUCCESS; }

/* cudaDeviceProp gains and loses fields with each CUDA. These are the byte offsets of the fields
 * that torch reads, and the size of the struct, in CUDA 9, 10, 11, 12 and 13. */
enum { OLDEST_CUDA = 9, LAYOUTS = 5, ABSENT = -1 };
static const int property_bytes[LAYOUTS] = {672, 712, 728, 1032, 1008};
static const int total_memory_offset[LAYOUTS] = {256, 288, 288, 288, 288};
static const struct { int attribute, offset[LAYOUTS]; } properties[] = {
    {SHARED_PER_BLOCK,        {264, 296, 296, 296, 296}},
    {REGISTERS_PER_BLOCK,     {272, 304, 304, 304, 304}},
    {WARP_SIZE,               {276, 308, 308, 308, 308}},
    {MAX_PITCH,               {280, 312, 312, 312, 312}},
    {THREADS_PER_BLOCK,       {288, 320, 320, 320, 320}},
    {BLOCK_X,                 {292, 324, 324, 324, 324}},
    {BLOCK_Y,                 {296, 328, 328, 328, 328}},
    {BLOCK_Z,                 {300, 332, 332, 332, 332}},
    {GRID_X,                  {304, 336, 336, 336, 336}},
    {GRID_Y,                  {308, 340, 340, 340, 340}},
    {GRID_Z,                  {312, 344, 344, 344, 344}},
    {CONSTANT_MEMORY,         {320, 352, 352, 352, 352}},
    {MAJOR,                   {328, 360, 360, 360, 360}},
    {MINOR,                   {332, 364, 364, 364, 364}},
    {TEXTURE_ALIGNMENT,       {336, 368, 368, 368, 368}},
    {PROCESSORS,              {356, 388, 388, 388, 384}},
    {UNIFIED_ADDRESSING,      {572, 604, 604, 604, 588}},
    {L2_CACHE,                {584, 616, 616, 616, 596}},
    {THREADS_PER_PROCESSOR,   {588, 620, 624, 624, 604}},
    {SHARED_PER_PROCESSOR,    {608, 640, 640, 640, 624}},
    {REGISTERS_PER_PROCESSOR, {616, 648, 648, 648, 632}},
    {SHARED_PER_BLOCK_OPT_IN, {664, 696, 696, 696, 672}},
    {BLOCKS_PER_PROCESSOR,    {ABSENT, ABSENT, 712, 712, 688}},
};

API int cudaGetDeviceProperties(char *into, int device) {
  REQUIRE(initialize());
  if (device < 0 || device >= device_count()) return fail(INVALID_DEVICE);
  int layout = cuda_version() / 1000 - OLDEST_CUDA;
  memset(into, 0, property_bytes[layout]);
  strcpy(into, "Dry GPU");
  *(size_t *)(into + total_memory_offset[layout]) = device_bytes();
  for (size_t i = 0; i < sizeof properties / sizeof *properties; i++) {
    int offset = properties[i].offset[layout];
    /* Some fields are 64 bits wide. On a little-endian machine this fills their low half. */
    if (offset != ABSENT) *(int *)(into + offset) = attribute(properties[i].attribute);
  }
  return SUCCESS;
}

API int cudaGetDeviceProperties_v2(char *into, int device) {
  return cudaGetDeviceProperties(into, device);
}

/* All work is finished as soon as it is asked for, so streams and events are only names. */

#define MAKES_HANDLE(name) \
  API int name(void **handle) { REQUIRE(bind_context()); *handle = malloc(1); return SUCCESS; }
#define FREES_HANDLE(name) \
  API int name(void *handle) { free(handle); return SUCCESS; }
#define ANSWERS_ZERO(name) \
  API int name(void *stream, int *answer) { *answer = 0; return SUCCESS; }

MAKES_HANDLE(cudaStreamCreate)
MAKES_HANDLE(cudaStreamCreateWithFlags)
MAKES_HANDLE(cudaStreamCreateWithPriority)
MAKES_HANDLE(cudaEventCreate)
MAKES_HANDLE(cudaEventCreateWithFlags)
FREES_HANDLE(cudaStreamDestroy)
FREES_HANDLE(cudaEventDestroy)
ANSWERS_ZERO(cudaStreamGetPriority)
ANSWERS_ZERO(cudaStreamIsCapturing)
ANSWERS_ZERO(cudaStreamGetCaptureInfo)
ANSWERS_ZERO(cudaStreamGetCaptureInfo_v2)
API int cudaStreamSynchronize(void) { REQUIRE(bind_context()); return SUCCESS; }
DOES_NOTHING(cudaStreamQuery)
DOES_NOTHING(cudaStreamWaitEvent)
DOES_NOTHING(cudaEventRecord)
DOES_NOTHING(cudaEventRecordWithFlags)
DOES_NOTHING(cudaEventQuery)
DOES_NOTHING(cudaEventSynchronize)
DOES_NOTHING(cudaThreadExchangeStreamCaptureMode)
DOES_NOTHING(cudaProfilerStart)
DOES_NOTHING(cudaProfilerStop)

API int cudaLaunchHostFunc(void *stream, void (*function)(void *), void *data) {
  function(data);
  return SUCCESS;
}

API int cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
  *least = 0;
  *greatest = -5;
  return SUCCESS;
}

API int cudaEventElapsedTime(float *milliseconds) {
  if (!computing) record_unsupported("timing");
  *milliseconds = NAN; /* no GPU took any time, and 0 could be mistaken for one */
  return SUCCESS;
}
