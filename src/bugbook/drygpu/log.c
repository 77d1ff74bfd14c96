/* The record of a run: one line for each event in the file that BUGBOOK_DRY_LOG names, and
 * counters that the program itself can read. */
#include "dry.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAX_EVENTS 20000 /* an endless loop of launches must not fill the disk */

static atomic_long events, launches[MAX_DEVICES];
static const char *last_kernel[MAX_DEVICES];
/* Shared with forks, so that a parent can ask what a fork had done before it crashed. */
static struct { atomic_long unknown_reads, unsupported_calls; } *doubts;

API long dry_gpu_launches(int device) { return launches[device]; }
API long dry_gpu_unknown_reads(void) { return doubts->unknown_reads; }
API long dry_gpu_unsupported_calls(void) { return doubts->unsupported_calls; }

static const char *log_path(void) { return getenv("BUGBOOK_DRY_LOG"); }

/* One write to a file opened for appending, so that threads and forks cannot mix their lines. */
static void write_line(const char *kind, int device, size_t size, dim3 grid, dim3 block,
                       const char *detail) {
  if (!log_path()) return;
  char line[4096];
  int length = snprintf(line, sizeof line, "%s\t%d\t%zu\t%u %u %u\t%u %u %u\t%.3900s\n", kind,
                        device, size, grid.x, grid.y, grid.z, block.x, block.y, block.z, detail);
  int file = open(log_path(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
  if (file < 0 && errno == ENOENT) return; /* this process has outlived the log's reader */
  if (file < 0 || write(file, line, length) != length) {
    perror("the dry GPU cannot write its log");
    _exit(1);
  }
  close(file);
}

static void note(const char *kind, size_t size, const char *detail) {
  write_line(kind, current_device, size, (dim3){0}, (dim3){0}, detail);
}

API void dry_gpu_note(const char *kind, int device, size_t size, const char *detail) {
  write_line(kind, device, size, (dim3){0}, (dim3){0}, detail);
}

void record_peak(size_t size) { dry_gpu_note("reserved", physical_device(), size, ""); }

static bool has_room(void) {
  long earlier = events++;
  if (earlier == MAX_EVENTS) note("truncated", 0, "");
  return log_path() && earlier < MAX_EVENTS;
}

__attribute__((constructor)) static void begin(void) {
  if (doubts) return;
  doubts = mmap(NULL, sizeof *doubts, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  note("loaded", 0, "");
}

void record(const char *kind, size_t size, const char *detail) {
  if (has_room()) note(kind, size, detail);
}

char *demangle(const char *symbol) {
  static char *(*cxa_demangle)(const char *, char *, size_t *, int *);
  if (!cxa_demangle) cxa_demangle = dlsym(dlopen("libstdc++.so.6", RTLD_LAZY), "__cxa_demangle");
  bool mangled = strncmp(symbol, "_Z", 2) == 0;
  return cxa_demangle && mangled ? cxa_demangle(symbol, NULL, NULL, NULL) : NULL;
}

API const char *dry_gpu_last_kernel(int device) {
  static char *name;
  if (!last_kernel[device]) return "";
  free(name);
  name = demangle(last_kernel[device]);
  return name ? name : last_kernel[device];
}

void record_launch(const char *kernel, dim3 grid, dim3 block) {
  launches[current_device]++;
  last_kernel[current_device] = kernel;
  if (!has_room()) return;
  char *name = demangle(kernel);
  write_line("launch", current_device, 0, grid, block, name ? name : kernel);
  free(name);
}

/* The verdict rests on these two, so the first of each is written even when the log is full. */

void record_unknown_read(size_t size) {
  if (doubts->unknown_reads++ == 0) note("unknown-read", size, "");
}

void record_unsupported(const char *what) {
  begin(); /* another library's constructor may call before ours has run */
  if (doubts->unsupported_calls++ == 0) note("unsupported", 0, what);
}

API int cudaDeviceSynchronize(void) {
  static atomic_bool noted;
  REQUIRE(bind_context());
  for (int device = 0; device < device_count(); device++)
    if (launches[device] && !atomic_exchange(&noted, true)) note("wait", 0, "");
  return SUCCESS;
}
