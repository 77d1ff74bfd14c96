/* Device memory, and which parts of it hold the values that a real GPU would hold.
 *
 * An allocation is two equal ranges. The program is given the first, which it cannot touch, just as
 * host code cannot touch a real GPU's memory. The bytes are kept in the second. */
#include "dry.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAX_KNOWN 256
#define LARGE ((size_t)64 << 20)

typedef struct Allocation {
  char *start;
  size_t size;
  int device; /* HOST for pinned memory */
  struct Allocation *next;
} Allocation;
enum { HOST = -1 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Allocation *allocations;
static size_t used[MAX_DEVICES];

/* Until the first launch every byte is known. After a launch, only what was copied or set since. */
static bool launched;
static struct { const char *start, *end; } known[MAX_KNOWN];
static int known_count;

void forget_values(void) {
  pthread_mutex_lock(&lock);
  launched = true;
  known_count = 0;
  pthread_mutex_unlock(&lock);
}

static bool is_known(const char *start, size_t size) {
  for (int i = 0; i < known_count; i++)
    if (known[i].start <= start && start + size <= known[i].end) return true;
  return !launched;
}

static void mark(const char *start, size_t size, bool now_known) {
  for (int i = known_count - 1; i >= 0 && !now_known; i--)
    if (known[i].start < start + size && start < known[i].end) known[i] = known[--known_count];
  if (now_known) {
    int slot = known_count < MAX_KNOWN ? known_count++ : 0; /* to forget a range is safe */
    known[slot].start = start;
    known[slot].end = start + size;
  }
}

static Allocation *find(const char *address) {
  Allocation *a = allocations;
  while (a && !(a->start <= address && address < a->start + a->size)) a = a->next;
  return a;
}

static Allocation *on_device(const char *address) {
  Allocation *a = find(address);
  return a && a->device != HOST ? a : NULL;
}

static bool overruns(const Allocation *a, const char *address, size_t size) {
  return a && size > (size_t)(a->start + a->size - address);
}

static size_t whole_pages(size_t size) {
  size_t page = getpagesize();
  return (size + page - 1) / page * page;
}

static int allocate(void **address, size_t size, int device) {
  *address = NULL;
  if (size == 0) return SUCCESS;
  if (size > DEVICE_BYTES - (device == HOST ? 0 : used[device])) return fail(OUT_OF_MEMORY);
  size = whole_pages(size);
  char *start = mmap(NULL, 2 * size, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return fail(OUT_OF_MEMORY);
  if (device != HOST) mprotect(start, size, PROT_NONE);
  Allocation *a = malloc(sizeof *a);
  pthread_mutex_lock(&lock);
  *a = (Allocation){start, size, device, allocations};
  allocations = a;
  if (device != HOST) used[device] += size;
  pthread_mutex_unlock(&lock);
  *address = start;
  return SUCCESS;
}

API int cudaMalloc(void **address, size_t size) {
  record("allocate", size, "");
  return allocate(address, size, current_device);
}

API int cudaHostAlloc(void **address, size_t size) { return allocate(address, size, HOST); }
API int cudaMallocHost(void **address, size_t size) { return allocate(address, size, HOST); }
DOES_NOTHING(cudaHostRegister)
DOES_NOTHING(cudaHostUnregister)

API int cudaFree(void *address) {
  pthread_mutex_lock(&lock);
  Allocation **link = &allocations;
  while (*link && (*link)->start != address) link = &(*link)->next;
  Allocation *a = *link;
  if (a) {
    *link = a->next;
    if (a->device != HOST) used[a->device] -= a->size;
    munmap(a->start, 2 * a->size);
    free(a);
  }
  pthread_mutex_unlock(&lock);
  return a || !address ? SUCCESS : fail(INVALID_VALUE);
}

API int cudaFreeHost(void *address) { return cudaFree(address); }

API int cudaMemGetInfo(size_t *unused, size_t *total) {
  *unused = DEVICE_BYTES - used[current_device];
  *total = DEVICE_BYTES;
  return SUCCESS;
}

API int cudaMemcpy(char *to, const char *from, size_t size) {
  static const char *directions[2][2] = {{"host to host", "host to device"},
                                         {"device to host", "device to device"}};
  if (size == 0) return SUCCESS;
  pthread_mutex_lock(&lock);
  Allocation *source = on_device(from), *target = on_device(to);
  bool valid = !overruns(source, from, size) && !overruns(target, to, size);
  if (valid) {
    bool values_known = !source || is_known(from, size);
    record("copy", size, directions[!!source][!!target]);
    if (target) mark(to, size, values_known);
    else if (!values_known) record_unknown_read(size);
    /* Gigabytes that mean nothing are not worth the host's memory. */
    if (values_known || !target || size < LARGE)
      memmove(to + (target ? target->size : 0), from + (source ? source->size : 0), size);
  }
  pthread_mutex_unlock(&lock);
  return valid ? SUCCESS : fail(INVALID_VALUE);
}

API int cudaMemcpyAsync(char *to, const char *from, size_t size) {
  return cudaMemcpy(to, from, size);
}

API int cudaMemcpyPeerAsync(char *to, int to_device, const char *from, int from_device,
                            size_t size) {
  return cudaMemcpy(to, from, size);
}

API int cudaMemcpy2DAsync(char *to, size_t to_pitch, const char *from, size_t from_pitch,
                          size_t width, size_t height) {
  int error = SUCCESS;
  for (size_t row = 0; row < height && !error; row++)
    error = cudaMemcpy(to + row * to_pitch, from + row * from_pitch, width);
  return error;
}

/* Zeroes by giving whole pages back, so that a large tensor of zeros costs the host nothing. */
static void fill(char *bytes, int value, size_t size) {
  if (value == 0 && size >= LARGE) {
    size_t head = whole_pages((size_t)bytes) - (size_t)bytes;
    size_t body = (size - head) / getpagesize() * getpagesize();
    memset(bytes, 0, head);
    madvise(bytes + head, body, MADV_DONTNEED);
    bytes += head + body;
    size -= head + body;
  }
  memset(bytes, value, size);
}

API int cudaMemset(char *address, int value, size_t size) {
  if (size == 0) return SUCCESS;
  pthread_mutex_lock(&lock);
  Allocation *a = find(address);
  bool valid = a && !overruns(a, address, size);
  if (valid) {
    record("set", size, "");
    mark(address, size, true);
    fill(address + (a->device == HOST ? 0 : a->size), value, size);
  }
  pthread_mutex_unlock(&lock);
  return valid ? SUCCESS : fail(INVALID_VALUE);
}

API int cudaMemsetAsync(char *address, int value, size_t size) {
  return cudaMemset(address, value, size);
}

API int cudaPointerGetAttributes(int *into, const char *address) {
  enum { UNREGISTERED, PINNED, DEVICE };
  pthread_mutex_lock(&lock);
  Allocation *a = find(address);
  int type = !a ? UNREGISTERED : a->device == HOST ? PINNED : DEVICE;
  int device = type == DEVICE ? a->device : 0;
  pthread_mutex_unlock(&lock);
  *into++ = type;
  if (cuda_version() / 1000 == 10) *into++ = type; /* CUDA 10 has the field under two names */
  *into = device;
  return SUCCESS;
}

/* Triton asks this of every tensor, and refuses those that a GPU cannot reach. */
API int cuPointerGetAttribute(const void **into, int which, const char *address) {
  enum { DEVICE_POINTER = 3 };
  if (which != DEVICE_POINTER) {
    record_unsupported("cuPointerGetAttribute");
    return NOT_SUPPORTED;
  }
  pthread_mutex_lock(&lock);
  bool reachable = find(address);
  pthread_mutex_unlock(&lock);
  *into = address;
  return reachable ? SUCCESS : INVALID_VALUE;
}
