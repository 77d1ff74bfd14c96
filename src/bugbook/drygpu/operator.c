/* The runtime's side of the package `values`, which runs each operator's host code here and then
 * has the CPU compute whatever that code launched or was refused. */
#include "dry.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>

bool computing;
__thread Progress progress;
__thread char refusal[512] = "not supported on a dry GPU";
static void (*on_read)(Content);

static atomic_int cpu_kernels; /* how many are running in a CUDA kernel's place */
static struct sigaction earlier[NSIG];

API void dry_gpu_count_cpu_kernel(int change) { cpu_kernels += change; }

static void note_crash(int number) {
  if (cpu_kernels) dry_gpu_note("cpu-failed", 0, 0, "it crashed");
  sigaction(number, &earlier[number], NULL);
  raise(number);
}

API void dry_gpu_start_computing(void (*callback)(Content)) {
  static const int crashes[] = {SIGSEGV, SIGBUS, SIGFPE, SIGABRT, SIGILL};
  for (size_t i = 0; i < sizeof crashes / sizeof *crashes && !computing; i++)
    sigaction(crashes[i], &(struct sigaction){.sa_handler = note_crash}, &earlier[crashes[i]]);
  computing = true;
  on_read = callback;
}

API Progress dry_gpu_exchange_progress(Progress now) {
  Progress before = progress;
  progress = now;
  return before;
}

void report_read(Content content) {
  if (on_read && content > COPIED) on_read(content);
}

/* Within an operator the CPU makes up for what is missing. Elsewhere nothing does. */
int refuse(const char *what) {
  snprintf(refusal, sizeof refusal, "%.400s: not supported on a dry GPU", what);
  if (progress == OUTSIDE) record_unsupported(what);
  else progress = STOPPED;
  return NOT_SUPPORTED;
}

/* Python runs `values` when it starts, even where a script has replaced PYTHONPATH. */
__attribute__((constructor)) static void put_on_python_path(void) {
  const char *folder = getenv("BUGBOOK_DRY_SITE"), *path = getenv("PYTHONPATH");
  char *longer;
  if (!folder || !*folder || (path && strncmp(path, folder, strlen(folder)) == 0)) return;
  if (asprintf(&longer, "%s%s%s", folder, path && *path ? ":" : "", path ? path : "") > 0)
    setenv("PYTHONPATH", longer, true);
}
