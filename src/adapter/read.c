#include "adapter/read.h"

#include "adapter/settings.h"
#include "base/checked.h"
#include "container/neighbours.h"
#include "io/files.h"

#define PEFT_PREFIX "base_model.model."
#define METADATA_KEY "lora_adapter_metadata"

static const struct {
    const char *text;
    Fp8Network network;
} prefixes[] = {
    {PEFT_PREFIX, FP8_ANY_NETWORK},
    {"lora_unet_", FP8_DENOISER},
    {"lora_transformer_", FP8_DENOISER},
    {"model.diffusion_model.", FP8_DENOISER},
    {"diffusion_model.", FP8_DENOISER},
    {"transformer.", FP8_DENOISER},
    {"unet.", FP8_DENOISER},
    {"lora_te_", FP8_FIRST_ENCODER},
    {"lora_te1_", FP8_FIRST_ENCODER},
    {"text_encoder.", FP8_FIRST_ENCODER},
    {"lora_te2_", FP8_SECOND_ENCODER},
    {"text_encoder_2.", FP8_SECOND_ENCODER},
    {"lora_te3_", FP8_THIRD_ENCODER},
    {"text_encoder_3.", FP8_THIRD_ENCODER},
    {"", FP8_ANY_NETWORK},
};

typedef enum { UP, DOWN, ALPHA } Role;

static const struct {
    const char *text;
    Role role;
    bool is_embedding;
} suffixes[] = {
    {".lora_B.weight", UP, false},
    {".lora_A.weight", DOWN, false},
    {".lora_B.default.weight", UP, false},
    {".lora_A.default.weight", DOWN, false},
    {".lora_up.weight", UP, false},
    {".lora_down.weight", DOWN, false},
    {".lora.up.weight", UP, false},
    {".lora.down.weight", DOWN, false},
    {".lora_embedding_B", UP, true},
    {".lora_embedding_A", DOWN, true},
    {".alpha", ALPHA, false},
};

static const struct {
    const char *globs, *name;
} variants[] = {
    {"*.dora_scale *.lora_magnitude_vector*", "DoRA"},
    {"*.lora_mid.weight", "a Tucker core"},
    {"*.hada_*", "LoHa"},
    {"*.lokr_*", "LoKr"},
    {"*.oft_*", "OFT"},
    {"*.diff *.diff_b *.w_norm *.b_norm", "a whole difference"},
    {"*.lora_B.bias *.lora_up.bias", "a bias of the adapter's own"},
    {"*.lora_* *.token_adapter.*", "a variant of LoRA"},
};

const char *fp8_adapter_file(Fp8Arena *arena, Fp8Hub *hub, const char *path) {
    Fp8Strings names;
    if (fp8_equal(fp8_base_name(path), FP8_PEFT_CONFIG) && !(path = fp8_path_parent(arena, path)))
        return NULL;
    if (!fp8_entry_is_folder(hub, path))
        return path;
    if (!fp8_entry_list(&names, hub, arena, path))
        return NULL;
    static const char *const wanted[] = {"adapter_model.safetensors", "adapter_model.bin",
                                         "*.safetensors"};
    for (size_t rule = 0; rule < FP8_COUNT(wanted); rule++) {
        const char *found = NULL;
        size_t count = 0;
        for (size_t i = 0; i < names.count; i++)
            if (*names.items[i] != '.' && fp8_matches_any(names.items[i], wanted[rule]) && !count++)
                found = names.items[i];
        if (count == 1)
            return fp8_path_join(arena, path, found);
    }
    (void)(FP8_FAIL(arena->error,
                    "the folder holds no adapter, or several; give --lora the file") ||
           FP8_LOCATE(arena->error, path, NULL));
    return NULL;
}

static size_t prefix_of(const char *name) {
    size_t row = 0;
    while (!fp8_starts_with(name, prefixes[row].text))
        row++;
    return row;
}

static bool read_config(Fp8Adapter *adapter, Fp8Model *model) {
    const Fp8File *file = adapter->file;
    Fp8Error *error = model->arena->error;
    const char *stated = fp8_pairs_get(&file->metadata, METADATA_KEY);
    bool is_peft = fp8_starts_with(fp8_base_name(file->path), "adapter_model.");
    for (size_t i = 0; i < file->tensors.count; i++)
        is_peft |= fp8_starts_with(file->tensors.items[i]->name, PEFT_PREFIX);
    if (is_peft && !fp8_neighbour_read(&adapter->config, model, FP8_PEFT_CONFIG))
        return false;
    if (adapter->config.path)
        return adapter->config.json ||
               FP8_FAIL(error, "it cannot be read as JSON; repair it, or download it again") ||
               FP8_LOCATE(error, adapter->config.path, NULL);
    adapter->config.path = file->path;
    adapter->has_prefixed_keys = stated;
    return !stated ||
           fp8_json_parse(&adapter->config.json, stated, strlen(stated), METADATA_KEY, error) ||
           FP8_LOCATE(error, file->path, NULL);
}

static Fp8AdapterEntry *add_entry(Fp8Adapter *adapter, Fp8Arena *arena, const char *name,
                                  size_t length, const char *end) {
    const size_t row = prefix_of(name);
    const size_t skipped = fp8_min(strlen(prefixes[row].text), length);
    Fp8AdapterEntry *entry = FP8_NEW(arena, Fp8AdapterEntry, 1);
    if (!entry || !(entry->name = fp8_arena_join(arena, name + skipped, length - skipped, end)) ||
        !FP8_APPEND(arena, adapter->entries, entry))
        return NULL;
    entry->prefix = prefixes[row].text;
    entry->network = prefixes[row].network;
    return entry;
}

// With bias="all", a module that is saved whole has its bias thrice, and PEFT loads the plain name.
static bool is_spare_bias(const Fp8Names *tensors, const char *name) {
    static const char *const marks[] = {".modules_to_save.", ".original_module."};
    for (size_t i = 0; fp8_ends_with(name, "bias") && i < FP8_COUNT(marks); i++) {
        const char *mark = strstr(name, marks[i]);
        if (mark &&
            fp8_names_get_joined(tensors, name, (size_t)(mark - name), strchr(mark + 1, '.')))
            return true;
    }
    return false;
}

// PEFT saves whole tensors for modules_to_save, biases and embeddings.
static bool add_whole(Fp8Adapter *adapter, Fp8Arena *arena, const Fp8Tensor *tensor) {
    const char *name = tensor->name;
    for (size_t i = 0; i < FP8_COUNT(variants); i++)
        if (fp8_matches_any(name, variants[i].globs))
            return FP8_FAIL(arena->error, "it belongs to %s" FP8_NOT_MERGED, variants[i].name);
    if (!adapter->config.json)
        return FP8_FAIL(arena->error, "it is no part of a LoRA, or " FP8_PEFT_CONFIG " is missing; "
                                      "give --lora an adapter of PEFT, diffusers or kohya");
    const char *inner = strstr(name, ".base_layer.");
    Fp8AdapterEntry *entry =
        inner ? add_entry(adapter, arena, name, (size_t)(inner - name), strchr(inner + 1, '.'))
              : add_entry(adapter, arena, name, strlen(name), "");
    return entry && (entry->whole = tensor);
}

static bool add_tensor(Fp8Adapter *adapter, Fp8Names *by_stem, Fp8Arena *arena,
                       const Fp8Tensor *tensor) {
    size_t row = 0;
    while (row < FP8_COUNT(suffixes) && !fp8_ends_with(tensor->name, suffixes[row].text))
        row++;
    if (row == FP8_COUNT(suffixes))
        return add_whole(adapter, arena, tensor);
    const size_t length = strlen(tensor->name) - strlen(suffixes[row].text);
    const char *stem = fp8_arena_copy(arena, tensor->name, length);
    if (!stem)
        return false;
    Fp8AdapterEntry *entry = fp8_names_get(by_stem, stem);
    if (!entry && (!(entry = add_entry(adapter, arena, stem, length, ".weight")) ||
                   !fp8_names_put(by_stem, arena, stem, entry)))
        return false;
    const Fp8Tensor **slots[] = {[UP] = &entry->up, [DOWN] = &entry->down, [ALPHA] = &entry->alpha};
    const Fp8Tensor **slot = slots[suffixes[row].role];
    if (*slot)
        return FP8_FAIL(arena->error, "it repeats %s; save one adapter to a file", (*slot)->name);
    *slot = tensor;
    entry->is_embedding |= suffixes[row].is_embedding;
    return true;
}

static bool check_entry(const Fp8Adapter *adapter, const Fp8AdapterEntry *entry, Fp8Error *error) {
    const Fp8Tensor *tensors[] = {entry->whole, entry->up, entry->down};
    for (size_t i = 0; i < FP8_COUNT(tensors); i++)
        if (tensors[i] && !fp8_dtype_is_wide(tensors[i]->dtype))
            return FP8_FAIL(error,
                            "it holds %s, and an adapter's tensors must be f16, bf16, f32 or f64",
                            tensors[i]->dtype->name) ||
                   FP8_LOCATE_TENSOR(error, tensors[i]);
    if (entry->whole)
        return true;
    if (!entry->up || !entry->down)
        return FP8_FAIL(error, "its layer lacks the %s factor; save the adapter again",
                        entry->up ? "down (A)" : "up (B)");
    const Fp8Shape *up = entry->up->shape;
    const Fp8Shape *down = entry->down->shape;
    if (up->rank < 2 || down->rank < 2 || !entry->down->bytes || !entry->up->bytes ||
        up->dims[1] != down->dims[0] || fp8_shape_elements(up) != up->dims[0] * up->dims[1])
        return FP8_FAIL(
            error, "its shape %s does not multiply with the up factor's %s; save the adapter again",
            fp8_shape_label(down).text, fp8_shape_label(up).text);
    return adapter->config.json || entry->alpha || !fp8_equal(entry->prefix, PEFT_PREFIX) ||
           FP8_FAIL(error, "its scale is in " FP8_PEFT_CONFIG
                           ", which is missing; put that file beside the adapter");
}

bool fp8_adapter_read(Fp8Adapter *adapter, Fp8Model *model) {
    Fp8Arena *arena = model->arena;
    const Fp8File *file = adapter->file = model->checkpoints.items[0]->files.items[0];
    Fp8Names by_stem = {0};
    if (fp8_source_is_stream(file->source) || !file->tensors.count)
        return FP8_FAIL(arena->error, file->tensors.count
                                          ? "an adapter is read more than once, so it cannot be a "
                                            "pipe or compressed; give --lora a plain file"
                                          : "the adapter holds no tensors; save it again") ||
               FP8_LOCATE(arena->error, file->path, NULL);
    if (!read_config(adapter, model) || !fp8_adapter_check_settings(adapter, arena->error))
        return false;
    for (size_t i = 0; i < file->tensors.count; i++)
        if (!is_spare_bias(&model->checkpoints.items[0]->tensors, file->tensors.items[i]->name) &&
            !add_tensor(adapter, &by_stem, arena, file->tensors.items[i]))
            return FP8_LOCATE_TENSOR(arena->error, file->tensors.items[i]);
    for (size_t i = 0; i < adapter->entries.count; i++)
        if (!check_entry(adapter, adapter->entries.items[i], arena->error))
            return FP8_LOCATE_TENSOR(arena->error, fp8_entry_tensor(adapter->entries.items[i]));
    return fp8_adapter_find_factors(adapter, arena);
}

void fp8_adapter_close(Fp8Adapter *adapter) {
    cJSON_Delete(adapter->config.json);
    adapter->config.json = NULL;
}
