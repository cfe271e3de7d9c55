// Before the first of several inputs is converted: no output may harm another input or output.
#include "command/invocation.h"
#include "io/files.h"
#include "plan/patterns.h"

// From resolved paths to the input that they belong to.
typedef struct {
    Fp8Names own;   // inputs, their files, and the outputs seen so far
    Fp8Names above; // every folder that holds any of an input
} Claims;

static bool claim(Claims *claims, Fp8Arena *arena, const char *path, const char *input) {
    path = fp8_path_resolve(arena, path);
    if (!path || !fp8_names_put(&claims->own, arena, path, input))
        return false;
    while ((path = fp8_path_parent(arena, path)) && !fp8_names_get(&claims->above, path))
        if (!fp8_names_put(&claims->above, arena, path, input))
            return false;
    return path;
}

// An input that cannot be opened fails when its turn comes.
static bool look_into(Claims *claims, const Fp8Invocation *invocation, const char *path) {
    Fp8Arena *arena = invocation->report->arena;
    Fp8Arena scratch = {.error = arena->error, .cancel = invocation->runner.cancel};
    const Fp8ReadOptions options = fp8_invocation_read_options(invocation, FP8_NEED_HEADERS);
    Fp8Input input;
    const bool opened = fp8_input_open(&input, &scratch, path, &options);
    bool ok = opened || arena->error->kind != FP8_ERROR_MEMORY;
    if (opened)
        fp8_patterns_mark(&invocation->settings->request, &input);
    for (size_t i = 0; ok && i < input.model.opened.count; i++)
        ok = !input.model.opened.items[i]->path ||
             claim(claims, arena, input.model.opened.items[i]->path, path);
    fp8_model_close(&input.model);
    fp8_arena_free(&scratch);
    return ok;
}

// A clash with the input's own files is refused for that input alone, later.
static bool check_output(Claims *claims, Fp8Arena *arena, const char *output, const char *input) {
    const char *resolved = fp8_path_resolve(arena, output);
    if (!resolved)
        return false;
    const char *other = fp8_names_get(&claims->above, resolved);
    for (const char *end = resolved; (!other || other == input) && *end;) {
        end = strchrnul(end + 1, '/');
        other = fp8_names_get_joined(&claims->own, resolved, (size_t)(end - resolved), "");
    }
    if (other && other != input)
        return FP8_FAIL_USAGE(arena->error,
                              "the output %s of %s would overwrite, or lie inside, the input %s or "
                              "its output; convert them apart",
                              output, input, other);
    return fp8_names_put(&claims->own, arena, resolved, input);
}

bool fp8_invocation_check_batch(Fp8Invocation *invocation) {
    const Fp8Settings *settings = invocation->settings;
    Fp8Arena *arena = invocation->report->arena;
    Claims claims = {0};
    for (size_t i = 0; i < settings->inputs.count; i++) {
        const char *input = settings->inputs.items[i];
        if (fp8_equal(input, "-") || fp8_is_special_file(input))
            return FP8_FAIL_USAGE(arena->error,
                                  "a pipe cannot be one of several inputs; convert it on its own");
        if (!claim(&claims, arena, input, input) ||
            ((settings->output.force || settings->request.patterns.count) &&
             !look_into(&claims, invocation, input)))
            return false;
    }
    for (size_t i = 0; i < settings->inputs.count; i++) {
        const char *input = settings->inputs.items[i];
        Fp8Destination destination;
        if (!fp8_destination_name(&destination, arena, &settings->output, &settings->request, input,
                                  settings->dtype ? &fp8_raw : NULL) ||
            !check_output(&claims, arena, destination.path, input))
            return false;
    }
    return fp8_patterns_check(&settings->request, arena->error);
}
