#include "plan/patterns.h"

#include <fnmatch.h>

static bool matches(const char *glob, const char *name) {
    return fp8_equal(glob, name) || fnmatch(glob, name, 0) == 0;
}

Fp8Wish fp8_patterns_apply(Fp8Request *request, const Fp8Weight *weight) {
    const char *stored_name = weight->codes.tensor->name;
    Fp8Wish wish = {0};
    bool listed = false;
    for (size_t i = 0; i < request->patterns.count; i++) {
        Fp8Pattern *pattern = &request->patterns.items[i];
        wish.dropped |= pattern->kind == FP8_ONLY;
        if (!matches(pattern->glob, weight->name) &&
            (stored_name == weight->name || !matches(pattern->glob, stored_name)))
            continue;
        pattern->matched = true;
        listed |= pattern->kind == FP8_ONLY;
        if (pattern->kind != FP8_ONLY) {
            wish.included = pattern->kind == FP8_INCLUDE;
            wish.excluded = !wish.included;
        }
    }
    wish.dropped &= !listed;
    return wish;
}

void fp8_patterns_mark(Fp8Request *request, const Fp8Input *input) {
    for (size_t i = 0; request->patterns.count && i < input->model.checkpoints.count; i++)
        for (size_t k = 0; k < input->contents[i].weights.count; k++)
            (void)fp8_patterns_apply(request, input->contents[i].weights.items[k]);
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
