/* A stand-in for the CUDA runtime and driver. It keeps device memory on the host, writes down what
 * it is asked to do, and runs no kernel.
 *
 * It needs no CUDA headers. Enumerations are ints, handles are pointers, and a function leaves out
 * trailing parameters that it ignores, which the C calling conventions of Linux allow. */
#pragma once
#define _GNU_SOURCE
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define API __attribute__((visibility("default")))
#define DOES_NOTHING(name) API int name(void) { return SUCCESS; }

#define MAX_DEVICES 16
#define DEVICE_BYTES ((size_t)80 << 30)

enum {
  SUCCESS = 0,
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  INVALID_CONFIGURATION = 9,
  INVALID_DEVICE = 101,
  NOT_SUPPORTED = 801,
};

typedef struct { unsigned x, y, z; } dim3;

static inline int setting(const char *name) { return getenv(name) ? atoi(getenv(name)) : 0; }
static inline int device_count(void) { return setting("BUGBOOK_DRY_GPUS"); }
/* That of the torch build, as CUDA writes it: 10020 is 10.2. */
static inline int cuda_version(void) { return setting("BUGBOOK_DRY_CUDA"); }

/* device.c */
extern __thread int current_device;
int attribute(int which); /* numbered as in cudaDeviceAttr */
int fail(int error);      /* remember the error for cudaGetLastError, and return it */

/* memory.c */
void forget_values(void); /* a kernel would have run, and may have written anywhere */

/* launch.c */
int launch(const char *kernel, dim3 grid, dim3 block);

/* log.c */
void record(const char *kind, size_t size, const char *detail);
void record_launch(const char *kernel, dim3 grid, dim3 block);
void record_unknown_read(size_t size);
void record_unsupported(const char *what);
