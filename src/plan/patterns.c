#include "plan/patterns.h"

#include <fnmatch.h>

static bool matches_name(const char *glob, const char *name) {
    return fp8_equal(glob, name) || fnmatch(glob, name, 0) == 0;
}

static bool matches(const Fp8Pattern *pattern, const Fp8Weight *weight) {
    const char *stored_name = weight->codes.tensor->name;
    return matches_name(pattern->glob, weight->name) ||
           (stored_name != weight->name && matches_name(pattern->glob, stored_name));
}

Fp8Selection fp8_patterns_select(const Fp8Request *request, const Fp8Weight *weight) {
    Fp8Selection selection = {0};
    bool listed = false;
    for (size_t i = 0; i < request->patterns.count; i++) {
        const Fp8Pattern *pattern = &request->patterns.items[i];
        selection.dropped |= pattern->kind == FP8_ONLY;
        if (!matches(pattern, weight))
            continue;
        listed |= pattern->kind == FP8_ONLY;
        if (pattern->kind != FP8_ONLY) {
            selection.included = pattern->kind == FP8_INCLUDE;
            selection.excluded = !selection.included;
        }
    }
    selection.dropped &= !listed;
    return selection;
}

void fp8_patterns_mark(Fp8Request *request, const Fp8Input *input) {
    for (size_t n = 0; n < request->patterns.count; n++) {
        Fp8Pattern *pattern = &request->patterns.items[n];
        for (size_t i = 0; i < input->model.checkpoints.count; i++)
            for (size_t k = 0; !pattern->matched && k < input->contents[i].weights.count; k++)
                pattern->matched = matches(pattern, input->contents[i].weights.items[k]);
    }
}

bool fp8_patterns_check(const Fp8Request *request, Fp8Error *error) {
    static const char *const options[] = {"--include", "--exclude", "--only"};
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
