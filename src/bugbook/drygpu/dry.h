/* A stand-in for the CUDA runtime and driver. It keeps device memory on the host, writes down what
 * it is asked to do, and runs no kernel. The package `values` has the CPU compute in their place.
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
/* Begins a call of the runtime's that `step` must precede. */
#define REQUIRE(step) do { int error_ = (step); if (error_) return fail(error_); } while (0)

#define MAX_DEVICES 16

enum {
  SUCCESS = 0,
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  NOT_INITIALIZED = 3,
  INVALID_CONFIGURATION = 9,
  DEVICES_UNAVAILABLE = 46,
  NO_DEVICE = 100,
  INVALID_DEVICE = 101,
  INVALID_CONTEXT = 201,
  NO_KERNEL_IMAGE = 209,
  NOT_SUPPORTED = 801,
};

typedef struct { unsigned x, y, z; } dim3;

static inline long setting(const char *name) { return getenv(name) ? atol(getenv(name)) : 0; }
/* That of the torch build, as CUDA writes it: 10020 is 10.2. */
static inline int cuda_version(void) { return setting("BUGBOOK_DRY_CUDA"); }
static inline size_t device_bytes(void) { return setting("BUGBOOK_DRY_MEMORY"); }

/* context.c */
extern __thread int current_device;
int initialize(void);   /* as the first call of a process does */
int bind_context(void); /* as a thread's first call that needs the device does */
bool has_context(void);
int device_count(void);
int physical_device(void); /* the current one's number, before CUDA_VISIBLE_DEVICES chose */
int trouble(void);

/* device.c */
int attribute(int which); /* numbered as in cudaDeviceAttr */
int fail(int error);      /* remember the error for cudaGetLastError, and return it */

/* spans.c. What a range of memory holds, from the most certain to the least. */
typedef enum { UNTOUCHED, COPIED, EXACT, INEXACT, UNKNOWN } Content;
typedef struct { size_t end; Content content; } Span;
typedef struct { Span *at; size_t count; } Spans;
void paint(Spans *spans, size_t start, size_t end, Content content);
Content worst(const Spans *spans, size_t start, size_t end);
size_t bytes_kept(const Spans *spans, size_t start, size_t end); /* those that cost the host */

/* memory.c */
void forget_values(void); /* a kernel would have run, and may have written anywhere */

/* operator.c. How far the host code of this thread's current operator has come. */
typedef enum { OUTSIDE, BEGUN, LAUNCHED, STOPPED } Progress;
extern __thread Progress progress;
extern __thread char refusal[]; /* the text of NOT_SUPPORTED */
extern bool computing;
int refuse(const char *what);
void report_read(Content content);

/* launch.c */
int launch(const char *kernel, dim3 grid, dim3 block);

/* log.c */
char *demangle(const char *symbol); /* NULL, or a name to free */
API void dry_gpu_note(const char *kind, int device, size_t size, const char *detail);
void record(const char *kind, size_t size, const char *detail);
void record_launch(const char *kernel, dim3 grid, dim3 block);
void record_peak(size_t size);
void record_unknown_read(size_t size);
void record_unsupported(const char *what);
