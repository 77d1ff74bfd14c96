/* The runtime's side of the package `values`, which runs each operator's host code here and then
 * has the CPU compute whatever that code launched or was refused. */
#include "dry.h"

#include <stdio.h>

bool computing;
__thread Progress progress;
__thread char refusal[512] = "not supported on a dry GPU";
static void (*on_read)(Content);

API void dry_gpu_start_computing(void (*callback)(Content)) {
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
