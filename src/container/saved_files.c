#include "container/saved_files.h"

#include <strings.h>

#include "base/checked.h"
#include "io/files.h"

#define BOM "\xEF\xBB\xBF"
#define BOM_TROUBLE "it starts with a byte order mark, which Python's loaders refuse; "

static const char *const looked_for[] = {
    "config.json",       "hf_quant_config.json",         "params.json",    "generation_config.json",
    "model_index.json",  "preprocessor_config.json",     "tokenizer.json", "tokenizer_config.json",
    "model.safetensors", "model.safetensors.index.json",
};

// "config.json.txt" and "config (1).json".
static bool is_renamed(const char *base, const char *wanted) {
    const size_t stem = (size_t)(strrchr(wanted, '.') - wanted);
    return strncmp(base, wanted, stem) == 0 && fp8_ends_with(wanted, ".json") &&
           fp8_matches_any(base + stem + (base[stem] == ' '), ".json.txt (*).json");
}

// The listing decides, since a file system that ignores case finds a file by any spelling.
static bool lacks(bool *lacking, const Fp8Model *model, const char *name, const char *wanted) {
    const char *path = fp8_path_join(model->arena, model->path, name);
    const char *folder = path ? fp8_path_parent(model->arena, path) : NULL;
    Fp8Strings names;
    if (!folder || !fp8_entry_list(&names, model->options->hub, model->arena, folder))
        return false;
    *lacking = true;
    for (size_t i = 0; i < names.count; i++)
        *lacking &= !fp8_equal(names.items[i], wanted);
    return true;
}

static const char *name_meant(const Fp8Model *model, const char *name, bool renamed_too) {
    const char *base = fp8_base_name(name);
    for (size_t i = 0; i < FP8_COUNT(looked_for); i++) {
        const char *wanted = looked_for[i];
        bool lacking;
        if (!fp8_equal(base, wanted) &&
            (strcasecmp(base, wanted) == 0 || (renamed_too && is_renamed(base, wanted))))
            return !lacks(&lacking, model, name, wanted) ? NULL : lacking ? wanted : base;
    }
    return base;
}

const char *fp8_saved_name_meant(const Fp8Model *model, const char *name) {
    return name_meant(model, name, false);
}

bool fp8_saved_check_name(Fp8Model *model, const char *name) {
    const char *meant = name_meant(model, name, true);
    if (!meant || meant == fp8_base_name(name))
        return meant;
    const char *path = fp8_path_join(model->arena, model->path, name);
    return path && fp8_findings_add(&model->findings, model->arena, FP8_NOTE, path, NULL,
                                    "loaders look for %s, spelled just so; rename it", meant);
}

bool fp8_saved_drop_bom(Fp8Document *document, Fp8Model *model) {
    if (!document->text || !fp8_starts_with(document->text, BOM))
        return true;
    document->text += strlen(BOM);
    return fp8_findings_add(&model->findings, model->arena, FP8_FAULT, document->path, NULL,
                            BOM_TROUBLE "what fp8conv writes has none");
}

bool fp8_saved_check_bom(Fp8Model *model, const Fp8File *file, const char *head) {
    return !fp8_has_extension(file->name, ".json") || !fp8_starts_with(head, BOM) ||
           fp8_findings_add(&model->findings, model->arena, FP8_NOTE, file->path, NULL,
                            BOM_TROUBLE "save it as plain UTF-8");
}
