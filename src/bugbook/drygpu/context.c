/* Which devices a process sees, and when it may use them. The rules are as strict as the driver's:
 * a thread has no context until its first call that needs one, and a fork inherits nothing. */
#include "dry.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

__thread int current_device;
static __thread bool bound;
static pid_t owner; /* the process that initialized the driver */
static int visible[MAX_DEVICES], visible_count;
static bool active[MAX_DEVICES];

/* For tests: the CUDA error with which a broken machine answers. */
int trouble(void) { return setting("BUGBOOK_DRY_TROUBLE"); }

/* As in CUDA, the list ends at the first entry that names no device. */
static int read_visible(int *into) {
  const char *list = getenv("CUDA_VISIBLE_DEVICES");
  int total = setting("BUGBOOK_DRY_GPUS"), count = 0, number, length;
  for (; !list && count < total; count++) into[count] = count;
  while (list && count < total &&
         (sscanf(list, " MIG-dry%d%n", &number, &length) == 1 ||
          sscanf(list, "%d%n", &number, &length) == 1) &&
         number >= 0 && number < total) {
    into[count++] = number;
    list = list[length] == ',' ? list + length + 1 : NULL;
  }
  return count;
}

API int dry_gpu_visible(void) { return owner ? visible_count : read_visible((int[MAX_DEVICES]){0}); }
int device_count(void) { return dry_gpu_visible(); }
API int dry_gpu_physical(int device) { return visible[device]; }
int physical_device(void) { return visible[current_device]; }
API int dry_gpu_has_context(int device) { return active[device]; }

int initialize(void) {
  if (!owner) {
    int error = trouble();
    if (error && error != DEVICES_UNAVAILABLE && error != NO_KERNEL_IMAGE) return error;
    visible_count = read_visible(visible);
    owner = getpid();
  }
  return !visible_count ? NO_DEVICE : owner != getpid() ? NOT_INITIALIZED : SUCCESS;
}

/* For tests: with a folder in BUGBOOK_DRY_EXCLUSIVE, the GPUs are in exclusive-process mode. */
static bool taken_by_another(int device) {
  const char *folder = getenv("BUGBOOK_DRY_EXCLUSIVE");
  if (!folder) return false;
  char path[4096];
  snprintf(path, sizeof path, "%s/%d", folder, visible[device]);
  int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (flock(file, LOCK_EX | LOCK_NB) == 0) return false;
  close(file);
  return true;
}

static int activate(int device) {
  int error = initialize();
  if (error) return error;
  if (device < 0 || device >= visible_count) return INVALID_DEVICE;
  if (!active[device] && (trouble() == DEVICES_UNAVAILABLE || taken_by_another(device)))
    return DEVICES_UNAVAILABLE;
  active[device] = true;
  return SUCCESS;
}

int bind_context(void) {
  int error = activate(current_device);
  bound = !error;
  return error;
}

bool has_context(void) { return bound && owner == getpid(); }

API int cudaGetDeviceCount(int *count) {
  *count = 0;
  REQUIRE(initialize());
  *count = visible_count;
  return SUCCESS;
}

API int cudaGetDevice(int *device) {
  REQUIRE(initialize());
  *device = current_device;
  return SUCCESS;
}

API int cudaSetDevice(int device) {
  REQUIRE(initialize());
  if (device < 0 || device >= visible_count) return fail(INVALID_DEVICE);
  if (cuda_version() >= 12000) REQUIRE(activate(device)); /* earlier versions wait for work */
  current_device = device;
  bound = active[device];
  return SUCCESS;
}

/* A context is its device's number plus one. */
static void *context_of(int device) { return (void *)(intptr_t)(device + 1); }

API int cuCtxGetCurrent(void **context) {
  *context = has_context() ? context_of(current_device) : NULL;
  return SUCCESS;
}

API int cuCtxGetDevice(int *device) {
  *device = current_device;
  return has_context() ? SUCCESS : INVALID_CONTEXT;
}

API int cuCtxSetCurrent(void *context) {
  if (context) current_device = (intptr_t)context - 1;
  bound = context;
  return SUCCESS;
}

API int cuDevicePrimaryCtxRetain(void **context, int device) {
  *context = context_of(device);
  return activate(device);
}

API int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) {
  *flags = 0;
  *is_active = device >= 0 && device < MAX_DEVICES && active[device];
  return SUCCESS;
}

/* NVML counts the devices without initializing the driver. torch also asks it who else uses a GPU
 * that is out of memory. */
DOES_NOTHING(nvmlInit)
DOES_NOTHING(nvmlInit_v2)
DOES_NOTHING(nvmlShutdown)
DOES_NOTHING(nvmlDeviceGetHandleByPciBusId_v2)
#define NVML_LACKS(name) API int name(void) { return 3; } /* NVML_ERROR_NOT_SUPPORTED */
NVML_LACKS(nvmlDeviceGetGpuFabricInfoV)
NVML_LACKS(nvmlDeviceGetNvLinkRemoteDeviceType)
NVML_LACKS(nvmlDeviceGetNvLinkRemotePciInfo_v2)
NVML_LACKS(nvmlSystemGetCudaDriverVersion_v2)
API int nvmlDeviceGetCount_v2(int *count) { *count = setting("BUGBOOK_DRY_GPUS"); return SUCCESS; }
API int nvmlDeviceGetComputeRunningProcesses(void *device, unsigned *count) {
  *count = 0;
  return SUCCESS;
}
