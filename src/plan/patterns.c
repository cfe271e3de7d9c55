#include "plan/patterns.h"

#include <fnmatch.h>

// The end of a bracket expression that surely stands for one byte; else NULL.
static const char *bracket_end(const char *at) {
    const char *first = at + 1 + (at[1] == '!' || at[1] == '^');
    const char *end = first + strcspn(first, "[]\\");
    return end > first && *end == ']' ? end : NULL;
}

// The index may match more than the glob does, since fnmatch has the last word.
static bool index_pattern(Fp8Automaton *index, Fp8State *start, Fp8Pattern *pattern) {
    const char *glob = pattern->glob;
    Fp8State *state = start;
    const char *at = glob;
    for (; *at; at++) {
        const char *last = *at == '[' ? bracket_end(at) : at;
        if (!last)
            break;
        if (*at == '*' || *at == '?' || *at == '[') {
            state = (*at == '*' ? fp8_after_anything : fp8_after_any_byte)(index, state);
            at = last;
        } else {
            at += *at == '\\' && at[1];
            state = fp8_after_text(index, state, at, 1);
        }
    }
    return fp8_automaton_accept(index, *at ? state : fp8_at_end(index, state), pattern) &&
           (!strpbrk(glob, "[\\") ||
            fp8_automaton_accept(index, fp8_after_text(index, start, glob, strlen(glob)), pattern));
}

bool fp8_patterns_index(Fp8Request *request, Fp8Arena *arena) {
    Fp8Automaton *index = request->pattern_index = FP8_NEW(arena, Fp8Automaton, 1);
    bool ok = index;
    for (size_t i = 0; ok && i < request->patterns.count; i++) {
        request->has_only |= request->patterns.items[i].kind == FP8_ONLY;
        ok = index_pattern(index, fp8_automaton_start(index, arena), &request->patterns.items[i]);
    }
    return ok;
}

typedef struct {
    const char *name;
    bool marks, is_listed;
    const Fp8Pattern *last; // of --include and --exclude
    const Fp8Pattern *recipe;
} Matches;

static bool note_candidate(void *context, void *candidate) {
    Matches *matches = context;
    Fp8Pattern *pattern = candidate;
    if (!fp8_equal(pattern->glob, matches->name) && fnmatch(pattern->glob, matches->name, 0) != 0)
        return true;
    pattern->matched |= matches->marks;
    const Fp8Pattern **last = pattern->kind == FP8_RECIPE ? &matches->recipe : &matches->last;
    if (pattern->kind == FP8_ONLY)
        matches->is_listed = true;
    else if (!*last || pattern > *last)
        *last = pattern;
    return true;
}

static Matches match(const Fp8Request *request, const Fp8Weight *weight, bool marks) {
    const char *const names[] = {weight->name, weight->codes.tensor->name};
    Matches matches = {.marks = marks};
    for (int i = 0; request->patterns.count && i <= (names[0] != names[1]); i++) {
        matches.name = names[i];
        fp8_automaton_match(request->pattern_index, names[i], UINT32_MAX, note_candidate, &matches);
    }
    return matches;
}

Fp8Selection fp8_patterns_select(const Fp8Request *request, const Fp8Weight *weight) {
    const Matches matches = match(request, weight, false);
    return (Fp8Selection){.included = matches.last && matches.last->kind == FP8_INCLUDE,
                          .excluded = matches.last && matches.last->kind == FP8_EXCLUDE,
                          .dropped = request->has_only && !matches.is_listed,
                          .recipe = matches.recipe};
}

void fp8_patterns_mark(Fp8Request *request, const Fp8Input *input) {
    for (size_t i = 0; i < input->model.checkpoints.count; i++)
        for (size_t k = 0; k < input->contents[i].weights.count; k++)
            match(request, input->contents[i].weights.items[k], true);
}

bool fp8_patterns_check(const Fp8Request *request, Fp8Error *error) {
    static const char *const options[] = {"--include", "--exclude", "--only", "--recipe"};
    for (size_t i = 0; i < request->patterns.count; i++) {
        const Fp8Pattern *pattern = &request->patterns.items[i];
        if (!pattern->matched)
            return FP8_FAIL_USAGE(error,
                                  "%s '%s' matches no tensor; a pattern covers the whole name, as "
                                  "in '*.mlp.*', and fp8conv inspect lists the names",
                                  options[pattern->kind], pattern->glob);
    }
    return true;
}
