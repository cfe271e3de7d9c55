#include "adapter/targets.h"

#include "arch/module_names.h"
#include "base/checked.h"

#define TOWER "vision_tower_"
#define VISION "vision_model_"
#define TEXT "text_model_"
#define OPEN_CLIP_BLOCKS "resblocks_"
#define TASK_HEADS "score.* classifier.* pre_classifier.* qa_outputs.* *.pooler.dense.*"

// Where each network lies: in a pipeline's component, or under a prefix in one file.
static const struct {
    const char *component, *prefix;
    Fp8Network network;
} places[] = {
    {"unet", "model.diffusion_model.", FP8_DENOISER},
    {"transformer", "diffusion_model.", FP8_DENOISER},
    {"text_encoder", "cond_stage_model.", FP8_FIRST_ENCODER},
    {"text_encoder", "conditioner.embedders.0.", FP8_FIRST_ENCODER},
    {"text_encoder", "text_encoders.clip_l.", FP8_FIRST_ENCODER},
    {"text_encoder_2", "conditioner.embedders.1.", FP8_SECOND_ENCODER},
    {"text_encoder_2", "text_encoders.clip_g.", FP8_SECOND_ENCODER},
    {"text_encoder_3", "text_encoders.t5xxl.", FP8_THIRD_ENCODER},
};

// One file holds SDXL's second encoder in OpenCLIP's names, and adapters use those of transformers.
static const struct {
    const char *stored, *layer;
    uint32_t slice, slices;
} open_clip[] = {
    {"_attn_in_proj_weight", "self_attn_q_proj", 0, 3},
    {"_attn_in_proj_weight", "self_attn_k_proj", 1, 3},
    {"_attn_in_proj_weight", "self_attn_v_proj", 2, 3},
    {"_attn_out_proj_weight", "self_attn_out_proj", 0, 1},
    {"_mlp_c_fc_weight", "mlp_fc1", 0, 1},
    {"_mlp_c_proj_weight", "mlp_fc2", 0, 1},
};

// kohya writes _ for each dot, and loaders add and drop the prefixes that wrap a model. An
// adapter may also name CLIP's text tower as if it stood alone.
static const char *key_of(Fp8Arena *arena, const char *name) {
    char *key = fp8_arena_string(arena, name);
    for (char *at = key; at && (at = strchr(at, '.'));)
        *at = '_';
    for (size_t wrapper = 1; key && wrapper; key += wrapper)
        wrapper = fp8_starts_with(key, TEXT) ? strlen(TEXT) : fp8_wrapper_length(key, '_');
    if (!key || !fp8_starts_with(key, TOWER VISION))
        return key;
    return fp8_arena_print(arena, TOWER "%s", key + strlen(TOWER VISION));
}

// `key` is NULL if memory ran out.
static Fp8AdapterTarget *add_key(Fp8Names *by_key, Fp8Arena *arena, const char *key,
                                 Fp8AdapterTarget value) {
    Fp8AdapterTarget *target = key ? FP8_NEW(arena, Fp8AdapterTarget, 1) : NULL;
    if (!target)
        return NULL;
    *target = value;
    Fp8AdapterTarget *same = fp8_names_get(by_key, key);
    if (same)
        same->rival = value.weight;
    return same || fp8_names_put(by_key, arena, key, target) ? target : NULL;
}

static bool add_open_clip_keys(Fp8Names *by_key, Fp8Arena *arena, const char *key,
                               Fp8AdapterTarget target) {
    const char *block = key + strlen(OPEN_CLIP_BLOCKS);
    const size_t digits = strspn(block, "0123456789");
    for (size_t i = 0; i < FP8_COUNT(open_clip); i++) {
        target.slice = open_clip[i].slice;
        target.slices = open_clip[i].slices;
        if (fp8_equal(block + digits, open_clip[i].stored) &&
            !add_key(by_key, arena,
                     fp8_arena_print(arena, "encoder_layers_%.*s_%s_weight", (int)digits, block,
                                     open_clip[i].layer),
                     target))
            return false;
    }
    return true;
}

static bool add_target(Fp8AdapterTargets *self, const Fp8Contents *contents, Fp8Weight *weight) {
    const char *component = contents->checkpoint->component;
    const char *name = weight->name;
    Fp8Network network = FP8_ANY_NETWORK;
    for (size_t i = 0; !network && i < FP8_COUNT(places); i++)
        if (component ? fp8_equal(component, places[i].component)
                      : fp8_starts_with(name, places[i].prefix)) {
            network = places[i].network;
            name += component ? 0 : strlen(places[i].prefix);
        }
    if (component && !network)
        return true;
    Fp8Names *by_key = &self->by_key[network];
    const char *key = key_of(self->arena, name);
    const Fp8AdapterTarget *target =
        add_key(by_key, self->arena, key, (Fp8AdapterTarget){weight, contents, .slices = 1});
    return target && fp8_names_put(&self->by_name[network], self->arena, name, target) &&
           (network <= FP8_DENOISER || !fp8_starts_with(key, OPEN_CLIP_BLOCKS) ||
            add_open_clip_keys(by_key, self->arena, key, *target));
}

bool fp8_targets_list(Fp8AdapterTargets *targets, const Fp8Model *base,
                      const Fp8Contents *contents) {
    *targets = (Fp8AdapterTargets){.arena = base->arena};
    for (size_t i = 0; i < base->checkpoints.count; i++)
        for (size_t k = 0; k < contents[i].weights.count; k++)
            if (!add_target(targets, &contents[i], contents[i].weights.items[k]))
                return false;
    return true;
}

static bool fail_missing(const Fp8AdapterEntry *entry, Fp8Error *error) {
    if (fp8_matches_any(entry->name, TASK_HEADS))
        return FP8_FAIL(error,
                        "the model has no %s; load the base in the task's class, with its labels, "
                        "and save that first",
                        entry->name);
    return FP8_FAIL(error,
                    "the model has no %s%s; use the base that the adapter was trained on, in the "
                    "same naming",
                    entry->name, entry->network > FP8_DENOISER ? " in a text encoder" : "");
}

Fp8AdapterTarget *fp8_targets_find(const Fp8AdapterTargets *targets, const Fp8AdapterEntry *entry) {
    const Fp8Network networks[] = {entry->network, entry->network ? FP8_ANY_NETWORK : FP8_DENOISER};
    Fp8Error *error = targets->arena->error;
    const char *key = key_of(targets->arena, entry->name);
    // Either tower of a CLIP, when loaded alone, names its layers without a prefix.
    const bool may_be_vision = !entry->network && !strstr(entry->name, "text_model");
    for (size_t i = 0; key && i < FP8_COUNT(networks); i++) {
        const Fp8Names *by_key = &targets->by_key[networks[i]];
        Fp8AdapterTarget *exact = fp8_names_get(&targets->by_name[networks[i]], entry->name);
        Fp8AdapterTarget *plain = fp8_names_get(by_key, key);
        Fp8AdapterTarget *vision =
            may_be_vision ? fp8_names_get_joined(by_key, VISION, strlen(VISION), key) : NULL;
        Fp8AdapterTarget *alike = plain ? plain : vision;
        if (exact)
            return exact;
        if (!alike)
            continue;
        const Fp8Weight *rival = plain && vision ? vision->weight : alike->rival;
        if (!rival)
            return alike;
        (void)FP8_FAIL(error,
                       "it could be meant for %s or for %s; name the part of the model that it was "
                       "trained on",
                       alike->weight->name, rival->name);
        return NULL;
    }
    if (key)
        (void)fail_missing(entry, error);
    return NULL;
}
