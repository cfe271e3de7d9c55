#include "arch/module_names.h"

#include "arch/fusion.h"
#include "base/checked.h"

// For architectures that the catalog lacks: the other names that engines usually have.
#define USUAL_NAMES \
    "block_sparse_moe.gate>mlp.router block_sparse_moe.input_linear>block_sparse_moe.experts."

// All experts of a layer have the same other names, and there can be tens of thousands.
bool fp8_other_names(Fp8Strings *names, Fp8Arena *arena, const Fp8QuantizedModel *model,
                     const char *name) {
    const size_t experts = fp8_experts_length(name);
    const bool is_later_expert = experts && name[experts + 1] >= '1' && name[experts + 1] <= '9';
    const bool is_table = fp8_matches_any(name, FP8_EMBEDDING_TABLES);
    names->count = 0;
    const Fp8Architecture *architecture = model->architecture;
    FP8_EACH_ENGINE (engine, is_later_expert || is_table ? 0 : model->engines)
        if (!fp8_engine_names(names, arena, architecture, engine, name) ||
            (!architecture->profiles[engine][FP8_OWN_PROFILE] &&
             !fp8_names_by_rules(names, arena, architecture, USUAL_NAMES, name)))
            return false;
    return true;
}

size_t fp8_wrapper_length(const char *name, char separator) {
    static const char *const wrappers[] = {"model", "language_model", "transformer",
                                           "bert",  "roberta",        "distilbert"};
    for (size_t i = 0; i < FP8_COUNT(wrappers); i++)
        if (fp8_starts_with(name, wrappers[i]) && name[strlen(wrappers[i])] == separator)
            return strlen(wrappers[i]) + 1;
    return 0;
}

const char *fp8_without_wrappers(const char *name, size_t length) {
    const char *end = name + length;
    for (size_t wrapper; (wrapper = fp8_wrapper_length(name, '.')) && name + wrapper <= end;)
        name += wrapper;
    return name;
}

const char *fp8_module_pattern(Fp8Arena *arena, const char *tail, bool after_any_prefix,
                               bool covers_children) {
    Fp8Text text = {0};
    fp8_text_add(&text, after_any_prefix ? "re:(.*\\.)?" : "re:");
    for (const char *at = tail; *at; at++)
        fp8_text_print(&text, "%s%c", strchr(".^$*+?()[]{}|\\", *at) ? "\\" : "", *at);
    fp8_text_add(&text, covers_children ? "\\..*" : "$");
    return fp8_text_finish(&text, arena);
}
