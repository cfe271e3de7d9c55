#include "adapter/untie.h"

#include "arch/catalog.h"
#include "base/json_edit.h"

#define TIE_KEY "tie_word_embeddings"
#define HEAD "lm_head.weight"
#define HEADS "*lm_head.weight *embed_out.weight *predictions.decoder.weight"
#define EMBEDDINGS                                                               \
    "*embed_tokens.weight *wte.weight *word_embeddings.weight *embed_in.weight " \
    "*tok_embeddings.weight *shared.weight backbone.embeddings.weight"
#define DECODERS "*ForCausalLM *LMHeadModel"
#define WITH_HEADS DECODERS " *ForConditionalGeneration *ForMaskedLM *ForPreTraining"

static const Fp8AdapterEntry *entry_like(const Fp8Adapter *adapters, size_t count,
                                         const char *globs) {
    for (const Fp8Adapter *adapter = adapters; adapter < adapters + count; adapter++)
        for (size_t i = 0; i < adapter->entries.count; i++)
            if (fp8_matches_any(adapter->entries.items[i]->name, globs))
                return adapter->entries.items[i];
    return NULL;
}

// Returns how many there are.
static size_t find_tensor(Fp8Tensor **found, const Fp8Checkpoint *checkpoint, const char *globs) {
    size_t count = 0;
    for (size_t i = 0; i < checkpoint->files.count; i++) {
        const Fp8File *file = checkpoint->files.items[i];
        for (size_t k = 0; !file->unlisted && k < file->tensors.count; k++)
            if (fp8_matches_any(file->tensors.items[k]->name, globs) && !count++)
                *found = file->tensors.items[k];
    }
    return count;
}

static bool find_usual_head(bool *is_usual, Fp8Arena *arena, const char *catalog,
                            const cJSON *config) {
    const char *model_type = fp8_json_get_string(config, "model_type");
    Fp8Profiles profiles = {0};
    if (!fp8_catalog_find(&profiles, arena, catalog, model_type))
        return false;
    *is_usual = fp8_equal(model_type, "gpt2"); // it has nothing to quantize, and so no profile
    for (size_t i = 0; i < profiles.count; i++)
        *is_usual |= fp8_equal(profiles.items[i]->unstored, "lm_head");
    return true;
}

// It reads the embedding's bytes, and follows it in its file.
static bool add_head(Fp8Checkpoint *checkpoint, Fp8Arena *arena, const Fp8Tensor *embedding) {
    Fp8Tensors *tensors = &embedding->file->tensors;
    Fp8Tensor *head = FP8_NEW(arena, Fp8Tensor, 1);
    if (!head || !FP8_APPEND(arena, *tensors, head))
        return false;
    *head = *embedding;
    head->name = HEAD;
    size_t at = tensors->count - 1;
    for (; tensors->items[at - 1] != embedding; at--)
        tensors->items[at] = tensors->items[at - 1];
    tensors->items[at] = head;
    return fp8_names_put(&checkpoint->tensors, arena, head->name, head);
}

static bool state_untied(Fp8Document *config, Fp8Arena *arena) {
    const char *text = fp8_json_edit(arena, config->text, NULL, TIE_KEY, "false");
    cJSON *json;
    if (!text || !(text = fp8_json_edit(arena, text, "text_config", TIE_KEY, "false")) ||
        !fp8_json_parse(&json, text, strlen(text), "the config", arena->error))
        return false;
    cJSON_Delete(config->json);
    config->json = json;
    config->text = text;
    return true;
}

bool fp8_untie_for_adapters(bool *changed, Fp8Model *base, const Fp8Adapter *adapters, size_t count,
                            const char *catalog) {
    Fp8Arena *arena = base->arena;
    Fp8Checkpoint *checkpoint = base->checkpoints.items[0];
    const cJSON *config =
        (checkpoint->surroundings ? checkpoint->surroundings : checkpoint)->config.json;
    const cJSON *tie = fp8_json_get(config, TIE_KEY);
    tie = tie ? tie : fp8_json_get(fp8_json_get(config, "text_config"), TIE_KEY);
    const Fp8AdapterEntry *entry = entry_like(adapters, count, HEADS " " EMBEDDINGS);
    if (!entry || checkpoint->component || cJSON_IsFalse(tie))
        return true;
    Fp8Tensor *tensor = NULL;
    const bool has_head = find_tensor(&tensor, checkpoint, HEADS);
    if (!config)
        return has_head || !fp8_matches_any(entry->name, EMBEDDINGS) ||
               fp8_findings_add(&base->findings, arena, FP8_NOTE, base->path, NULL,
                                "an adapter changes the embedding, and a head that is tied to it "
                                "changes too; name the model's folder, with its config.json");
    const char *class =
        cJSON_GetStringValue(cJSON_GetArrayItem(fp8_json_get(config, "architectures"), 0));
    class = class ? class : "";
    const bool is_decoder = fp8_matches_any(class, DECODERS) &&
                            !cJSON_IsTrue(fp8_json_get(config, "is_encoder_decoder"));
    if (!has_head && *class && !fp8_matches_any(class, WITH_HEADS))
        return true;
    bool is_named = has_head || entry_like(adapters, count, HEAD);
    if (!is_named && !find_usual_head(&is_named, arena, catalog, config))
        return false;
    if (!is_decoder || !is_named ||
        (!has_head &&
         (find_tensor(&tensor, checkpoint, EMBEDDINGS) != 1 || !fp8_dtype_is_wide(tensor->dtype))))
        return FP8_FAIL(arena->error,
                        "the model may tie this tensor to others, which would change with it, and "
                        "fp8conv cannot untie them; save the base with " TIE_KEY " false") ||
               FP8_LOCATE_TENSOR(arena->error, fp8_entry_tensor(entry));
    if (checkpoint->surroundings)
        return (has_head && !tie) ||
               FP8_FAIL(arena->error,
                        "the head is tied to the embedding, and parting them changes config.json; "
                        "name the model's folder, not its file") ||
               FP8_LOCATE_TENSOR(arena->error, fp8_entry_tensor(entry));
    *changed = true;
    return (has_head || add_head(checkpoint, arena, tensor)) &&
           state_untied(&checkpoint->config, arena) &&
           ((has_head && !tie) ||
            fp8_findings_add(
                &base->findings, arena, FP8_NOTE, checkpoint->config.path, NULL,
                "an adapter changes the embedding or the head, so the output stores both and "
                "has " TIE_KEY
                " false; an engine that always ties this model's head would ignore that"));
}
