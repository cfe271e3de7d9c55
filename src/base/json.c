#include "base/json.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/names.h"
#include "base/text.h"

// cJSON cuts a string short at \u0000 and at a broken \u, and takes any bytes for UTF-8.
static const char *check_string(char **cursor) {
    char *at = *cursor + 1;
    while (*at && *at != '"') {
        if ((unsigned char)*at < 0x80 && *at != '\\') {
            at++;
            continue;
        }
        size_t length = fp8_utf8_length(at);
        *cursor = at;
        if (!length)
            return "it is not UTF-8";
        if (at[0] == '\\' && at[1] == 'u') {
            for (int i = 2; i < 6; i++)
                if (!isxdigit((unsigned char)at[i]))
                    return "a \\u escape is broken";
            if (fp8_starts_with(at, "\\u0000"))
                return "a string holds a NUL character";
        }
        if (at[0] == '\\' && (at[1] == '"' || at[1] == '\\'))
            length = 2;
        at += length;
    }
    *cursor = *at ? at + 1 : at;
    return NULL;
}

// Returns what is wrong, if anything, and leaves the cursor there.
static const char *prepare(char **cursor, const char *end) {
    for (int depth = 0; *cursor < end;) {
        char *at = *cursor;
        if (*at == '"') {
            const char *fault = check_string(cursor);
            if (fault)
                return fault;
            continue;
        }
        if ((unsigned char)*at < ' ' && *at != '\t' && *at != '\n' && *at != '\r')
            return "it holds a control character";
        depth += (*at == '{' || *at == '[') - (*at == '}' || *at == ']');
        if (depth > FP8_MAX_JSON_DEPTH)
            return "its nesting is over the limit of 64 levels";
        const char *word = *at == 'N' ? "NaN" : *at == 'I' ? "Infinity" : NULL;
        if (word && fp8_starts_with(at, word)) {
            memset(at, ' ', strlen(word));
            *at = '0';
        }
        ++*cursor;
    }
    return NULL;
}

bool fp8_json_parse(cJSON **json, const char *text, size_t size, const char *what,
                    Fp8Error *error) {
    *json = NULL;
    char *copy = malloc(size + 1);
    if (!copy)
        return FP8_FAIL_MEMORY(error);
    char *cursor = memcpy(copy, text, size + 1);
    const char *fault = prepare(&cursor, copy + size);
    const char *stop = cursor;
    errno = 0;
    if (!fault)
        *json = cJSON_ParseWithLengthOpts(copy, size + 1, &stop, true);
    const bool exhausted = !*json && errno == ENOMEM;
    if (!cJSON_IsObject(*json)) {
        if (!fault)
            fault = *json ? "it is not an object" : size ? "its syntax is broken" : "it is empty";
        size_t line = 1;
        for (const char *at = copy; at < stop; at++)
            line += *at == '\n';
        cJSON_Delete(*json);
        *json = NULL;
        (void)(exhausted ? FP8_FAIL_MEMORY(error)
                         : FP8_FAIL(error,
                                    "%s is not valid JSON: %s, at line %zu, byte %td; repair it or "
                                    "download it again",
                                    what, fault, line, stop - copy));
    }
    free(copy);
    return *json;
}

#define SPACE " \t\r\n"
#define BOM "\xEF\xBB\xBF"

// Moves past the character, and the space around it, if it is next.
static bool skip_over(const char **cursor, char character) {
    const char *at = *cursor + strspn(*cursor, SPACE);
    if (*at != character)
        return false;
    *cursor = at + 1 + strspn(at + 1, SPACE);
    return true;
}

// cJSON would skip a BOM before each value.
static cJSON *parse_value(const char **cursor, const char *end) {
    return **cursor == BOM[0]
               ? NULL
               : cJSON_ParseWithLengthOpts(*cursor, (size_t)(end - *cursor) + 1, cursor, false);
}

static cJSON *parse_member(const char **cursor, const char *end) {
    cJSON *key = parse_value(cursor, end);
    cJSON *member =
        key && cJSON_IsString(key) && skip_over(cursor, ':') ? parse_value(cursor, end) : NULL;
    if (member) {
        member->string = key->valuestring;
        key->valuestring = NULL;
    }
    cJSON_Delete(key);
    return member;
}

bool fp8_json_parse_members(char *text, size_t size, const char *what, Fp8JsonTaker *take,
                            void *context, Fp8Error *error) {
    const char *end = text + size;
    const char *cursor = text + (fp8_starts_with(text, BOM) ? strlen(BOM) : 0);
    bool was_refused = false;
    bool ok = !prepare(&(char *){text}, end) && skip_over(&cursor, '{');
    for (bool is_first = true; ok && !skip_over(&cursor, '}'); is_first = false) {
        cJSON *member = is_first || skip_over(&cursor, ',') ? parse_member(&cursor, end) : NULL;
        was_refused = member && !take(context, member);
        ok = member && !was_refused;
        cJSON_Delete(member);
    }
    if (ok && cursor == end)
        return true;
    if (was_refused && fp8_error_is_transient(error))
        return false;
    // Parsing the whole tells what is wrong with the text, and where.
    cJSON *whole;
    const bool is_valid = fp8_json_parse(&whole, text, size, what, error);
    cJSON_Delete(whole);
    return is_valid && !was_refused && FP8_FAIL_MEMORY(error);
}

const cJSON *fp8_json_get(const cJSON *object, const char *key) {
    const cJSON *found = NULL;
    FP8_JSON_EACH (member, object)
        if (member->string && fp8_equal(member->string, key))
            found = member;
    return found;
}

const char *fp8_json_get_string(const cJSON *object, const char *key) {
    const char *string = cJSON_GetStringValue(fp8_json_get(object, key));
    return string ? string : "";
}

bool fp8_json_size(uint64_t *size, const cJSON *number) {
    if (!number || !cJSON_IsNumber(number) ||
        !(number->valuedouble >= 0 && number->valuedouble < (double)FP8_MAX_SIZE))
        return false;
    *size = (uint64_t)number->valuedouble;
    return (double)*size == number->valuedouble;
}

static void walk_inside(const Fp8JsonPlace *parent, Fp8JsonVisitor *visit, void *context) {
    size_t index = 0;
    FP8_JSON_EACH (value, parent->value) {
        const Fp8JsonPlace place = {parent, value, value->string ? value->string : "", index++};
        if (visit(context, &place))
            walk_inside(&place, visit, context);
    }
}

void fp8_json_walk(const cJSON *root, Fp8JsonVisitor *visit, void *context) {
    walk_inside(&(Fp8JsonPlace){.value = root, .key = ""}, visit, context);
}

// A path that is too long loses its start, since the last keys tell most.
Fp8Label fp8_json_path(const Fp8JsonPlace *place) {
    enum { LONGEST = 120 };
    Fp8Label path = {""};
    for (; place->parent && strlen(path.text) < LONGEST; place = place->parent)
        path = place->value->string
                   ? fp8_label("%s%.80s%s", place->parent->parent ? "." : "", place->key, path.text)
                   : fp8_label("[%zu]%s", place->index, path.text);
    return place->parent ? fp8_label("..%s", path.text) : path;
}

bool fp8_json_is_hidden(const Fp8JsonPlace *place) {
    for (; place->parent; place = place->parent)
        for (const cJSON *later = place->value->next; later && later->string; later = later->next)
            if (fp8_equal(later->string, place->key))
                return true;
    return false;
}
