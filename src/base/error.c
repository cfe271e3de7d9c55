#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const struct {
    int code;
    const char *remedy;
} remedies[] = {
    {ENOSPC, "free some space, or write elsewhere with -o"},
    {EDQUOT, "free some space, or write elsewhere with -o"},
    {EFBIG, "raise the file size limit, or write elsewhere with -o"},
    {EROFS, "write elsewhere with -o"},
    {EACCES, "check the permissions, or write elsewhere with -o"},
    {ENOENT, "check the path"},
    {EIO, "check the disk, then run again"},
    {EMFILE, "raise ulimit -n, or lower --threads"},
    {ENOMEM, "free some memory, or lower --memory or --threads"},
};

static const char *remedy_for(int code) {
    for (size_t i = 0; i < sizeof remedies / sizeof *remedies; i++)
        if (remedies[i].code == code)
            return remedies[i].remedy;
    return NULL;
}

void fp8_error_set(Fp8Error *error, Fp8Status status, int system_error, const char *format, ...) {
    char message[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (system_error) {
        char buffer[128];
        const char *remedy = remedy_for(system_error);
        const size_t length = strlen(message);
        snprintf(message + length, sizeof message - length, ": %s%s%s",
                 strerror_r(system_error, buffer, sizeof buffer), remedy ? "; " : "",
                 remedy ? remedy : "");
    }
    *error = (Fp8Error){.status = status, .system_error = system_error};
    memcpy(error->message, message, strlen(message) + 1);
}

void fp8_error_locate(Fp8Error *error, const char *file, const char *tensor) {
    if (file && !*error->file)
        snprintf(error->file, sizeof error->file, "%s", file);
    if (tensor && !*error->tensor)
        snprintf(error->tensor, sizeof error->tensor, "%s", tensor);
}
