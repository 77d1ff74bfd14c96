/* Device memory, and which parts of it hold the values that a real GPU would hold.
 *
 * An allocation is two equal ranges. The program is given the first, which it cannot touch, just as
 * host code cannot touch a real GPU's memory. The bytes are kept in the second. */
#include "dry.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)

typedef struct Allocation {
  char *start;
  size_t size;
  int device; /* HOST for pinned memory */
  Spans spans;
  struct Allocation *next;
} Allocation;
enum { HOST = -1 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Allocation *allocations;
static size_t used[MAX_DEVICES], peak[MAX_DEVICES];
static size_t kept, budget = SIZE_MAX / 2; /* bytes of the host's that hold values */
static bool keeping = true;

static void take_lock(void) { pthread_mutex_lock(&lock); }
static void release_lock(void) { pthread_mutex_unlock(&lock); }

__attribute__((constructor)) static void survive_forks(void) {
  pthread_atfork(take_lock, release_lock, release_lock);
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

/* Gives whole pages back, after which they read as zeros and cost the host nothing. */
static void clear(char *bytes, size_t size) {
  size_t head = whole_pages((size_t)bytes) - (size_t)bytes;
  size_t body = size > head ? (size - head) / getpagesize() * getpagesize() : 0;
  if (body) madvise(bytes + head, body, MADV_DONTNEED);
  memset(bytes, 0, body ? head : size);
  if (body) memset(bytes + head + body, 0, size - head - body);
}

static Content content_of(const Allocation *a, const char *address, size_t size) {
  return a ? worst(&a->spans, address - a->start, address - a->start + size) : COPIED;
}

/* How many bytes may hold values, once a tensor of this size does. Masks, counters and token ids
 * steer a program, so the smaller a tensor is, the more room it has that weights cannot take. */
API size_t dry_gpu_room(size_t size) {
  size_t beyond_budget = size <= MIB / 16 ? 512 * MIB : size <= 4 * MIB ? 256 * MIB : 0;
  return keeping ? budget + beyond_budget : 0;
}

/* Says what a range is about to hold. Returns false if that is no values, as past the budget. */
static bool claim(Allocation *a, const char *address, size_t size, Content content) {
  size_t start = address - a->start, end = start + size;
  if (a->device != HOST) {
    size_t before = bytes_kept(&a->spans, start, end);
    size_t limit = dry_gpu_room(size);
    if (content != UNTOUCHED && (size > limit || (size > before && kept + size - before > limit)))
      content = UNKNOWN;
    bool keeps = content != UNTOUCHED && content != UNKNOWN;
    if (!keeps && before && computing) clear(a->start + a->size + start, size);
    kept += (keeps ? size : 0) - before;
  }
  paint(&a->spans, start, end, content);
  return content != UNKNOWN;
}

void forget_values(void) {
  take_lock();
  for (Allocation *a = allocations; a; a = a->next)
    if (a->device != HOST) claim(a, a->start, a->size, UNKNOWN);
  release_lock();
}

API void dry_gpu_set_budget(size_t bytes) { budget = bytes; }

API bool dry_gpu_exchange_keeping(bool now) {
  bool before = keeping;
  keeping = now;
  return before;
}

/* Where the bytes of a device address are kept. */
API char *dry_gpu_bytes(char *address) {
  take_lock();
  Allocation *a = on_device(address);
  release_lock();
  return a ? address + a->size : address;
}

API Content dry_gpu_content(const char *address, size_t size) {
  take_lock();
  Content content = content_of(find(address), address, size);
  release_lock();
  return content;
}

API bool dry_gpu_claim(const char *address, size_t size, Content content) {
  take_lock();
  Allocation *a = on_device(address);
  bool granted = a && !overruns(a, address, size) && claim(a, address, size, content);
  release_lock();
  return granted;
}

/* A block has a new owner, to whom its bytes are as arbitrary as a GPU's would be. */
API void dry_gpu_recycle(char *address, size_t size) {
  take_lock();
  Allocation *a = on_device(address);
  Content content = content_of(a, address, size);
  if (a && content > COPIED && (content == UNKNOWN || !claim(a, address, size, COPIED)))
    claim(a, address, size, UNTOUCHED);
  release_lock();
}

static int allocate(void **address, size_t size, int device) {
  *address = NULL;
  REQUIRE(bind_context());
  if (size == 0) return SUCCESS;
  if (device != HOST && size > device_bytes() - used[device]) return fail(OUT_OF_MEMORY);
  size = whole_pages(size);
  char *start = mmap(NULL, device == HOST ? size : 2 * size, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return fail(OUT_OF_MEMORY);
  if (device != HOST) mprotect(start, size, PROT_NONE);
  Allocation *a = malloc(sizeof *a);
  take_lock();
  *a = (Allocation){start, size, device, {0}, allocations};
  paint(&a->spans, 0, size, UNTOUCHED);
  allocations = a;
  if (device != HOST && (used[device] += size) > peak[device])
    record_peak(peak[device] = used[device]);
  release_lock();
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
  REQUIRE(bind_context());
  take_lock();
  Allocation **link = &allocations;
  while (*link && (*link)->start != address) link = &(*link)->next;
  Allocation *a = *link;
  if (a) {
    *link = a->next;
    if (a->device != HOST) {
      used[a->device] -= a->size;
      kept -= bytes_kept(&a->spans, 0, a->size);
    }
    munmap(a->start, a->device == HOST ? a->size : 2 * a->size);
    free(a->spans.at);
    free(a);
  }
  release_lock();
  return a || !address ? SUCCESS : fail(INVALID_VALUE);
}

API int cudaFreeHost(void *address) { return cudaFree(address); }

API int cudaMemGetInfo(size_t *unused, size_t *total) {
  REQUIRE(bind_context());
  *unused = device_bytes() - used[current_device];
  *total = device_bytes();
  return SUCCESS;
}

static bool is_device(const Allocation *a) { return a && a->device != HOST; }

/* Pinned memory has its contents tracked too, because collectives pass values through it. */
static int copy(Allocation *target, char *to, Allocation *source, const char *from, size_t size,
                Content *read) {
  static const char *directions[2][2] = {{"host to host", "host to device"},
                                         {"device to host", "device to device"}};
  if (overruns(source, from, size) || overruns(target, to, size)) return INVALID_VALUE;
  record("copy", size, directions[is_device(source)][is_device(target)]);
  bool reads = is_device(source) && !is_device(target);
  /* After an operator's first launch the CPU does all its work, so nothing more need be copied. */
  if (progress >= LAUNCHED && reads) return refuse("a value in the middle of an operator");
  if (progress >= LAUNCHED && is_device(target)) return SUCCESS;
  Content content = content_of(source, from, size);
  if (reads && content == UNKNOWN) {
    record_unknown_read(size);
    if (computing) {
      strcpy(refusal, "this tensor has no values on a dry GPU: it, or one that it comes from, "
                      "is past BUGBOOK_DRY_VALUES_GB or was open to a custom kernel");
      return NOT_SUPPORTED;
    }
  }
  if (reads) *read = content;
  if (content == UNTOUCHED || (content == UNKNOWN && !is_device(target))) content = COPIED;
  /* Gigabytes that mean nothing are not worth the host's memory. */
  if (!target || claim(target, to, size, content) || (!computing && size < 64 * MIB))
    memmove(to + (is_device(target) ? target->size : 0),
            from + (is_device(source) ? source->size : 0), size);
  return SUCCESS;
}

API int cudaMemcpy(char *to, const char *from, size_t size) {
  REQUIRE(bind_context());
  if (size == 0) return SUCCESS;
  Content read = UNTOUCHED;
  take_lock();
  int error = copy(find(to), to, find(from), from, size, &read);
  release_lock();
  report_read(read);
  return error ? fail(error) : SUCCESS;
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

API int cudaMemset(char *address, int value, size_t size) {
  REQUIRE(bind_context());
  if (size == 0) return SUCCESS;
  take_lock();
  Allocation *a = find(address);
  bool valid = a && !overruns(a, address, size);
  if (valid) record("set", size, "");
  if (valid && progress < LAUNCHED) {
    char *bytes = address + (is_device(a) ? a->size : 0);
    bool free_zeros = value == 0 && size > MIB;
    if (claim(a, address, size, free_zeros ? UNTOUCHED : COPIED))
      free_zeros ? clear(bytes, size) : (void)memset(bytes, value, size);
  }
  release_lock();
  return valid ? SUCCESS : fail(INVALID_VALUE);
}

API int cudaMemsetAsync(char *address, int value, size_t size) {
  return cudaMemset(address, value, size);
}

API int cudaPointerGetAttributes(int *into, const char *address) {
  enum { UNREGISTERED, PINNED, DEVICE };
  take_lock();
  Allocation *a = find(address);
  int type = !a ? UNREGISTERED : a->device == HOST ? PINNED : DEVICE;
  int device = type == DEVICE ? a->device : 0;
  release_lock();
  *into++ = type;
  if (cuda_version() / 1000 == 10) *into++ = type; /* CUDA 10 has the field under two names */
  *into = device;
  return SUCCESS;
}

/* Triton asks this of every tensor, and refuses those that a GPU cannot reach. */
API int cuPointerGetAttribute(const void **into, int which, const char *address) {
  enum { DEVICE_POINTER = 3 };
  if (which != DEVICE_POINTER) return refuse("cuPointerGetAttribute");
  take_lock();
  bool reachable = find(address);
  release_lock();
  *into = address;
  return reachable ? SUCCESS : INVALID_VALUE;
}
