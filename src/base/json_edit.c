#include "base/json_edit.h"

#include "base/names.h"
#include "base/text.h"

#define SPACE " \t\r\n"

typedef struct {
    const char *lead; // just after the brace or comma before it
    const char *key, *value, *end;
} Member;

static const char *skip_space(const char *at) {
    return at + strspn(at, SPACE);
}

static const char *skip_string(const char *at) {
    for (at = strpbrk(at + 1, "\"\\"); *at != '"';)
        at = strpbrk(at + 2, "\"\\");
    return at + 1;
}

static const char *skip_value(const char *at) {
    if (*at != '{' && *at != '[')
        return *at == '"' ? skip_string(at) : at + strcspn(at, ",}]" SPACE);
    int depth = 0;
    do {
        depth += (*at == '{' || *at == '[') - (*at == '}' || *at == ']');
        at = *at == '"' ? skip_string(at) : at + 1;
    } while (depth);
    return at;
}

static const char *skip_key(const char *key) {
    return skip_space(skip_space(skip_string(key)) + 1);
}

// `separator` is the object's opening brace, or what follows a member.
static bool read_member(Member *member, const char *separator) {
    if (*separator == '}' || *skip_space(separator + 1) == '}')
        return false;
    member->lead = separator + 1;
    member->key = skip_space(member->lead);
    member->value = skip_key(member->key);
    member->end = skip_value(member->value);
    return true;
}

static bool has_key(const Member *member, const char *key) {
    const size_t length = (size_t)(skip_string(member->key) - member->key);
    if (!memchr(member->key, '\\', length))
        return length == strlen(key) + 2 && fp8_starts_with(member->key + 1, key);
    cJSON *decoded = cJSON_ParseWithLength(member->key, length);
    const bool equal = decoded && fp8_equal(decoded->valuestring, key);
    cJSON_Delete(decoded);
    return equal;
}

// The last member with this key, or with any if `key` is NULL.
static Member find(const char *object, const char *key) {
    Member found = {0};
    Member member;
    for (const char *at = object; read_member(&member, at); at = skip_space(member.end))
        if (!key || has_key(&member, key))
            found = member;
    return found;
}

// NULL if the member starts no line.
static const char *newline_before(const Member *member) {
    const char *newline =
        member->lead ? memrchr(member->lead, '\n', (size_t)(member->key - member->lead)) : NULL;
    return newline && newline[-1] == '\r' ? newline - 1 : newline;
}

Fp8JsonSpan fp8_json_span(const char *text, const char *key) {
    const Member member = find(strchr(text, '{'), key);
    const char *newline = newline_before(&member);
    return (Fp8JsonSpan){member.value, member.end, newline,
                         newline ? (size_t)(member.key - newline) : 0};
}

// The value's lines get the line ending and indentation that stand before `like`.
static void add_value(Fp8Text *out, const char *value, const Member *like) {
    const char *newline = newline_before(like);
    for (const char *end; (end = strchr(value, '\n'));) {
        fp8_text_append(out, value, (size_t)(end - value));
        if (newline)
            fp8_text_append(out, newline, (size_t)(like->key - newline));
        value = newline ? end + 1 : skip_space(end);
    }
    fp8_text_add(out, value);
}

static const char *set_member(Fp8Text *out, const char *text, const char *object, const char *key,
                              const char *value) {
    const Member old = find(object, key);
    if (old.key) {
        fp8_text_append(out, text, (size_t)(old.value - text));
        add_value(out, value, &old);
        return old.end;
    }
    const Member last = find(object, NULL);
    const char *rest = last.key ? last.end : object + 1;
    fp8_text_append(out, text, (size_t)(rest - text));
    if (last.key) {
        fp8_text_add(out, ",");
        fp8_text_append(out, last.lead, (size_t)(last.key - last.lead));
    }
    fp8_text_print(out, "\"%s\": ", key);
    add_value(out, value, &last);
    return rest;
}

static const char *remove_members(Fp8Text *out, const char *text, const char *object,
                                  const char *key) {
    const char *copied = object + 1;
    fp8_text_append(out, text, (size_t)(copied - text));
    bool any_kept = false;
    Member member;
    for (const char *at = object; read_member(&member, at); at = skip_space(member.end)) {
        if (!has_key(&member, key)) {
            const char *from = any_kept ? copied : member.lead;
            fp8_text_append(out, from, (size_t)(member.end - from));
            any_kept = true;
        }
        copied = member.end;
    }
    return copied;
}

const char *fp8_json_edit(Fp8Arena *arena, const char *text, const char *parent, const char *key,
                          const char *value) {
    const char *object = strchr(text, '{');
    if (parent)
        object = find(object, parent).value;
    if (!object || *object != '{')
        return text;
    Fp8Text out = {0};
    fp8_text_add(&out, value ? set_member(&out, text, object, key, value)
                             : remove_members(&out, text, object, key));
    return fp8_text_finish(&out, arena);
}

typedef struct {
    Fp8Text out;
    Fp8JsonEditor *edit;
    void *context;
} Pass;

// Returns the value's end. cJSON keeps repeated keys, so its children are in step with the text.
static const char *copy_edited(Pass *pass, const char *start, const Fp8JsonPlace *parent) {
    if (!parent->value->child) {
        const char *end = skip_value(start);
        fp8_text_append(&pass->out, start, (size_t)(end - start));
        return end;
    }
    fp8_text_append(&pass->out, start, 1);
    const char *separator = start;
    const char *end = start + 1;
    bool any_kept = false;
    size_t index = 0;
    FP8_JSON_EACH (child, parent->value) {
        const Fp8JsonPlace place = {parent, child, child->string ? child->string : "", index++};
        const char *first = skip_space(separator + 1);
        const char *value = child->string ? skip_key(first) : first;
        const char *edited = pass->edit(pass->context, &place);
        if (!edited || *edited) {
            const char *from = any_kept ? end : separator + 1;
            fp8_text_append(&pass->out, from, (size_t)(value - from));
            fp8_text_add(&pass->out, edited ? edited : "");
            any_kept = true;
        }
        end = edited ? skip_value(value) : copy_edited(pass, value, &place);
        separator = skip_space(end);
    }
    fp8_text_append(&pass->out, end, (size_t)(separator + 1 - end));
    return separator + 1;
}

const char *fp8_json_edit_all(Fp8Arena *arena, const char *text, const cJSON *root,
                              Fp8JsonEditor *edit, void *context) {
    Pass pass = {.edit = edit, .context = context};
    const char *start = strchr(text, '{');
    fp8_text_append(&pass.out, text, (size_t)(start - text));
    const char *end = copy_edited(&pass, start, &(Fp8JsonPlace){.value = root, .key = ""});
    fp8_text_add(&pass.out, end);
    return fp8_text_finish(&pass.out, arena);
}
