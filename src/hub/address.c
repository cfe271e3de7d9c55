#include "hub/address.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/names.h"
#include "io/files.h"

#define FORM "write " FP8_HUB_PREFIX "OWNER/NAME[@REVISION][/FILE]"

bool fp8_is_hub_address(const char *path) {
    return path && fp8_starts_with(path, FP8_HUB_PREFIX);
}

// The length of the owner or name that `text` starts with; 0 if there is none.
static size_t word_length(const char *text) {
    enum { LONGEST = 96 };
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || (text[length] && strchr("-_.", text[length])))
        length++;
    return *text == '.' || length > LONGEST || memmem(text, length, "--", 2) ? 0 : length;
}

static size_t repository_length(const char *text) {
    const size_t owner = word_length(text);
    const size_t name = owner && text[owner] == '/' ? word_length(text + owner + 1) : 0;
    return name ? owner + 1 + name : 0;
}

bool fp8_is_plain_relative_path(const char *path) {
    return fp8_path_stays_inside(path) && !fp8_matches_any(path, ". ./* */. */./* *//* */");
}

// As in huggingface_hub, these are the only revisions whose slashes need not be written %2F.
static const char *end_of_revision(const char *text) {
    const char *last = fp8_matches_any(text, "refs/pr/* refs/convert/*")
                           ? strchr(text + strlen("refs/"), '/') + 1
                           : text;
    return strchrnul(last, '/');
}

static char *decoded(char *text) {
    for (char *from = text, *to = text; text; from++) {
        const bool is_escape =
            *from == '%' && isxdigit((unsigned char)from[1]) && isxdigit((unsigned char)from[2]);
        const char byte = *from;
        *to++ = (char)(is_escape ? strtol((char[]){from[1], from[2], 0}, NULL, 16) : byte);
        from += is_escape ? 2 : 0;
        if (!byte)
            break;
    }
    return text;
}

bool fp8_address_parse(Fp8Address *address, Fp8Arena *arena, const char *text) {
    const char *start = text + strlen(FP8_HUB_PREFIX);
    if (fp8_matches_any(start, "datasets/*/* spaces/*/*"))
        return FP8_FAIL_USAGE(arena->error, "%s is not among the Hub's models; download it first",
                              text);
    const char *at = start + repository_length(start);
    if (at == start || (*at && *at != '@' && *at != '/'))
        return FP8_FAIL_USAGE(arena->error, "%s names no repository; " FORM, text);
    const char *name = strchr(start, '/') + 1;
    const char *end = *at == '@' ? end_of_revision(at + 1) : at;
    *address = (Fp8Address){
        .owner = fp8_arena_copy(arena, start, (size_t)(name - 1 - start)),
        .name = fp8_arena_copy(arena, name, (size_t)(at - name)),
        .revision =
            end == at ? "main" : decoded(fp8_arena_copy(arena, at + 1, (size_t)(end - at - 1))),
        .file = fp8_path_trim(arena, end + strspn(end, "/"))};
    if (!address->owner || !address->name || !address->revision || !address->file)
        return false;
    return (fp8_is_plain_relative_path(address->revision) &&
            (!*address->file || fp8_is_plain_relative_path(address->file))) ||
           FP8_FAIL_USAGE(arena->error, "%s has a part that is empty, \".\" or \"..\"; " FORM,
                          text);
}

Fp8Label fp8_address_guess(const char *path) {
    const char *site = "https://huggingface.co/";
    const bool is_page = fp8_starts_with(path, site);
    path += is_page ? strlen(site) : 0;
    const size_t length = repository_length(path);
    const bool is_bare =
        length && (!path[length] || path[length] == '@') &&
        !fp8_matches_any(path, "*.safetensors *.json *.npy *.npz *.raw *.bin *.gz *.pt *.pth") &&
        !fp8_path_exists(fp8_label("%.*s", (int)word_length(path), path).text);
    return is_bare             ? fp8_label(FP8_HUB_PREFIX "%s", path)
           : is_page && length ? fp8_label(FP8_HUB_PREFIX "%.*s", (int)length, path)
                               : (Fp8Label){""};
}

void fp8_text_add_url_encoded(Fp8Text *text, const char *string, bool keeps_slashes) {
    for (const unsigned char *at = (const unsigned char *)string; *at; at++)
        if (isalnum(*at) || strchr("-_.~", *at) || (*at == '/' && keeps_slashes))
            fp8_text_append(text, at, 1);
        else
            fp8_text_print(text, "%%%02X", *at);
}
