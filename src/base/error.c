#include "base/error.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#define ELSEWHERE "write elsewhere"
#define NO_SPACE "free some space, or " ELSEWHERE

typedef struct {
    int code;
    Fp8ErrorKind kind;
    const char *remedy;
} SystemError;

static const SystemError system_errors[] = {
    {ENOSPC, FP8_ERROR_SYSTEM, NO_SPACE},
    {EDQUOT, FP8_ERROR_SYSTEM, NO_SPACE},
    {EFBIG, FP8_ERROR_SYSTEM, "raise the file size limit, or " ELSEWHERE},
    {EROFS, FP8_ERROR_SYSTEM, ELSEWHERE},
    {EACCES, FP8_ERROR_SYSTEM, "check the permissions, or " ELSEWHERE},
    {ENOENT, FP8_ERROR_NOT_FOUND, "check the path"},
    {ENAMETOOLONG, FP8_ERROR_SYSTEM, "the limit is 255 bytes for a name, and 4095 for a path"},
    {EIO, FP8_ERROR_SYSTEM, "check the disk, then run again"},
    {EMFILE, FP8_ERROR_SYSTEM, "raise ulimit -n, or lower --threads"},
    {ENOMEM, FP8_ERROR_MEMORY, "free some memory, or lower --memory or --threads"},
    {EPIPE, FP8_ERROR_PIPE_CLOSED, NULL},
    {EEXIST, FP8_ERROR_OUTPUT_TAKEN, NULL},
    {ENOTEMPTY, FP8_ERROR_OUTPUT_TAKEN, NULL},
    {0, FP8_ERROR_SYSTEM, NULL}, // any other
};

// Names the limit on the process that this error may come from, if one is set.
static void add_limit(char *message, size_t size, int code) {
    struct rlimit limit;
    const size_t length = strlen(message);
    if ((code == EMFILE || code == EFBIG) &&
        getrlimit(code == EMFILE ? RLIMIT_NOFILE : RLIMIT_FSIZE, &limit) == 0 &&
        limit.rlim_cur != RLIM_INFINITY)
        snprintf(message + length, size - length, " (the limit is %" PRIu64 " %s)",
                 (uint64_t)limit.rlim_cur, code == EMFILE ? "open files" : "bytes");
}

void fp8_error_set(Fp8Error *error, Fp8ErrorKind kind, int system_error, const char *format, ...) {
    char message[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (system_error) {
        char buffer[128];
        const SystemError *known = system_errors;
        while (known->code && known->code != system_error)
            known++;
        kind = known->kind;
        const size_t length = strlen(message);
        // A temporary file does not move with the output.
        const char *way = strstr(format, "$TMPDIR") ? " by setting TMPDIR" : " with -o";
        snprintf(message + length, sizeof message - length, ": %s%s%s%s",
                 strerror_r(system_error, buffer, sizeof buffer), known->remedy ? "; " : "",
                 known->remedy ? known->remedy : "",
                 known->remedy && strstr(known->remedy, ELSEWHERE) ? way : "");
        add_limit(message, sizeof message, system_error);
    }
    *error = (Fp8Error){.kind = kind, .system_error = system_error};
    memcpy(error->message, message, strlen(message) + 1);
}

void fp8_error_locate(Fp8Error *error, const char *file, const char *tensor) {
    if (file && !*error->file)
        snprintf(error->file, sizeof error->file, "%s", file);
    if (tensor && !*error->tensor)
        snprintf(error->tensor, sizeof error->tensor, "%s", tensor);
}
