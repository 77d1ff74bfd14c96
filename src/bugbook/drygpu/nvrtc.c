/* A run-time compiler that compiles nothing, built as a library of its own. torch spends seconds
 * compiling each of its rarer kernels on first use, and a sweep would wait for hundreds. */
#include "dry.h"

#define GIVES_SIZE(name) API int name(void *program, size_t *size) { *size = 1; return SUCCESS; }
#define GIVES_TEXT(name) API int name(void *program, char *text) { *text = 0; return SUCCESS; }

API int nvrtcCreateProgram(void **program) { *program = program; return SUCCESS; }
DOES_NOTHING(nvrtcCompileProgram)
DOES_NOTHING(nvrtcDestroyProgram)
DOES_NOTHING(nvrtcAddNameExpression)
GIVES_SIZE(nvrtcGetCUBINSize)
GIVES_SIZE(nvrtcGetPTXSize)
GIVES_SIZE(nvrtcGetProgramLogSize)
GIVES_TEXT(nvrtcGetCUBIN)
GIVES_TEXT(nvrtcGetPTX)
GIVES_TEXT(nvrtcGetProgramLog)

API const char *nvrtcGetErrorString(void) { return "not supported on a dry GPU"; }

API int nvrtcGetLoweredName(void *program, const char *name, const char **lowered) {
  *lowered = name;
  return SUCCESS;
}

API int nvrtcVersion(int *major, int *minor) {
  *major = cuda_version() / 1000;
  *minor = cuda_version() % 1000 / 10;
  return SUCCESS;
}
