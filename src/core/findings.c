#include "core/findings.h"

#include <stdarg.h>
#include <stdio.h>

bool fp8_findings_add(Fp8Findings *findings, Fp8Arena *arena, Fp8Severity severity,
                      const char *file, const char *tensor, const char *format, ...) {
    char message[sizeof arena->error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    const Fp8Finding finding = {severity, fp8_arena_string(arena, file ? file : ""),
                                fp8_arena_string(arena, tensor ? tensor : ""),
                                fp8_arena_string(arena, message)};
    return finding.file && finding.tensor && finding.message &&
           FP8_APPEND(arena, *findings, finding);
}

bool fp8_findings_add_error(Fp8Findings *findings, Fp8Arena *arena, Fp8Severity severity) {
    const Fp8Error *error = arena->error;
    if (error->kind != FP8_ERROR_INPUT && error->kind != FP8_ERROR_NOT_FOUND)
        return false;
    return fp8_findings_add(findings, arena, severity, error->file, error->tensor, "%s",
                            error->message);
}

bool fp8_findings_allow(const Fp8Findings *findings, Fp8Severity refused, Fp8Error *error) {
    for (size_t i = 0; i < findings->count; i++) {
        const Fp8Finding *finding = &findings->items[i];
        if (finding->severity >= refused)
            return FP8_FAIL(error, "%s", finding->message) ||
                   FP8_LOCATE(error, finding->file, finding->tensor);
    }
    return true;
}
