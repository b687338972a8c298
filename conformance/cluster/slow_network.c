/* Stands in for ONNX Runtime's library, and passes every call on to the real one, which
 * REAL_ONNXRUNTIME names. Before each run of a network it sleeps for NETWORK_TIME_S, and then for
 * as long as the file HOLD_FILE exists. The results are the real ones. */

#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* The place of Run among the functions of OrtApi, to which later versions only append. */
#define RUN 9

typedef void *Run(void *, void *, void *, void *, size_t, void *, size_t, void *);
typedef struct {
    void **(*GetApi)(uint32_t version);
} ApiBase;

static Run *real_run;

static void *slow_run(void *session, void *options, void *input_names, void *inputs,
                      size_t input_count, void *output_names, size_t output_count, void *outputs) {
    const char *seconds = getenv("NETWORK_TIME_S"), *hold = getenv("HOLD_FILE");
    if (seconds) usleep(atof(seconds) * 1e6);
    while (hold && access(hold, F_OK) == 0) usleep(20000);
    return real_run(session, options, input_names, inputs, input_count, output_names, output_count,
                    outputs);
}

ApiBase *OrtGetApiBase(void) {
    void *library = dlopen(getenv("REAL_ONNXRUNTIME"), RTLD_NOW);
    ApiBase *base = ((ApiBase * (*)(void)) dlsym(library, "OrtGetApiBase"))();
    if (!real_run) {
        void **entry = base->GetApi(1) + RUN;
        uintptr_t page = sysconf(_SC_PAGESIZE);
        if (mprotect((void *)((uintptr_t)entry / page * page), page, PROT_READ | PROT_WRITE)) abort();
        real_run = *entry;
        *entry = slow_run;
    }
    return base;
}
