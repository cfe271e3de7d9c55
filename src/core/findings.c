#include "core/findings.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/names.h"
#include "base/text.h"

enum { OTHERS_NAMED = 2 };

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

// The file without a shard's number, and the message without its counts, shapes and dotted names.
// Fractions stay, since each is a measurement of its own.
static const char *kind_of(Fp8Arena *arena, const Fp8Finding *finding) {
    Fp8Text kind = {0};
    const char *count = strstr(fp8_base_name(finding->file), "-of-");
    size_t length = count ? (size_t)(count - finding->file) : strlen(finding->file);
    while (count && length && isdigit((unsigned char)finding->file[length - 1]))
        length--;
    fp8_text_print(&kind, "%d %.*s ", (int)finding->severity, (int)length, finding->file);
    for (const char *word = finding->message; *word; word += length + (word[length] == ' ')) {
        length = strcspn(word, " ");
        const bool has_dot = memchr(word, '.', length);
        const bool is_fraction = has_dot && strspn(word, "0123456789.e-") == length;
        if (is_fraction || (!has_dot && !isdigit((unsigned char)*word) && *word != '['))
            fp8_text_append(&kind, word, length);
    }
    return fp8_text_finish(&kind, arena);
}

typedef struct {
    size_t index, others;
    const char *names[OTHERS_NAMED];
} Kind;

static bool name_others(Fp8Finding *first, Fp8Arena *arena, const Kind *kind) {
    Fp8Text text = {0};
    fp8_text_print(&text, "%s (likewise", first->message);
    for (size_t i = 0; i < kind->others && i < OTHERS_NAMED; i++)
        fp8_text_print(&text, "%s %s", i ? "," : "", kind->names[i]);
    if (kind->others > OTHERS_NAMED)
        fp8_text_print(&text, " and %zu more", kind->others - OTHERS_NAMED);
    fp8_text_add(&text, ")");
    const char *message = fp8_text_finish(&text, arena);
    first->message = message ? message : first->message;
    return message;
}

bool fp8_findings_merge(Fp8Findings *findings, Fp8Arena *arena, const Fp8Findings *more,
                        Fp8Severity least) {
    Fp8Names by_key = {0};
    FP8_LIST(Kind *) kinds = {0};
    for (size_t i = 0; i < more->count; i++) {
        const Fp8Finding *finding = &more->items[i];
        const char *key = kind_of(arena, finding);
        Kind *kind = key && *finding->tensor && finding->severity >= least
                         ? fp8_names_get(&by_key, key)
                         : NULL;
        if (kind) {
            if (kind->others < OTHERS_NAMED)
                kind->names[kind->others] = finding->tensor;
            kind->others++;
            continue;
        }
        if (!key || !(kind = FP8_NEW(arena, Kind, 1)) || !FP8_APPEND(arena, kinds, kind) ||
            !fp8_names_put(&by_key, arena, key, kind))
            return false;
        kind->index = findings->count;
        if (!FP8_APPEND(arena, *findings, *finding))
            return false;
    }
    for (size_t i = 0; i < kinds.count; i++)
        if (kinds.items[i]->others &&
            !name_others(&findings->items[kinds.items[i]->index], arena, kinds.items[i]))
            return false;
    return true;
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
