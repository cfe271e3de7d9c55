#include "adapter/settings.h"

#include <math.h>

#include "base/checked.h"
#include "base/regex.h"
#include "core/weight.h"
#include "kernels/minifloat.h"

// PEFT names its variants alike, so that later ones are refused too.
#define VARIANTS                                                                        \
    "use_* *_config layer_replication alora_invocation_tokens trainable_token_indices " \
    "target_parameters lora_bias"
#define PLAIN "use_rslora eva_config runtime_config"
// The others change the base too.
#define PLAIN_STARTS "gaussian eva orthogonal"

enum { PEFT_DEFAULT = 8, MOST_STEPS = 4096 };

static bool is_set(const cJSON *value) {
    return value && (cJSON_IsTrue(value) || value->child || value->valuedouble != 0 ||
                     (cJSON_IsString(value) && *value->valuestring));
}

bool fp8_adapter_check_settings(const Fp8Adapter *adapter, Fp8Error *error) {
    FP8_JSON_EACH (item, adapter->config.json) {
        const char *dot = strrchr(item->string, '.');
        const char *key = dot ? dot + 1 : item->string;
        const char *text = cJSON_IsString(item) ? item->valuestring : "";
        const bool is_variant =
            fp8_equal(key, "peft_type") ? *text && !fp8_equal(text, "LORA")
            : fp8_equal(key, "init_lora_weights")
                ? *text && !fp8_matches_any(text, PLAIN_STARTS)
                : is_set(item) && fp8_matches_any(key, VARIANTS) && !fp8_matches_any(key, PLAIN);
        if (is_variant)
            return FP8_FAIL(error, "it has %s%s%.64s" FP8_NOT_MERGED, key, *text ? " " : "",
                            text) ||
                   FP8_LOCATE(error, adapter->config.path, NULL);
    }
    return true;
}

const cJSON *fp8_adapter_setting(const Fp8Adapter *adapter, const Fp8AdapterEntry *entry,
                                 const char *key) {
    const cJSON *own =
        adapter->has_prefixed_keys
            ? fp8_json_get(adapter->config.json, fp8_label("%s%s", entry->prefix, key).text)
            : NULL;
    return own ? own : fp8_json_get(adapter->config.json, key);
}

// A number, and its exceptions for some layers.
typedef struct {
    const char *key, *patterns_key;
    const cJSON *usual;
    Fp8Automaton patterns;
} Setting;

typedef struct {
    const cJSON *value;
    size_t order;
} Exception;

static bool read_setting(Setting *setting, Fp8Arena *arena, const Fp8Adapter *adapter,
                         const Fp8AdapterEntry *entry) {
    const cJSON *patterns = fp8_adapter_setting(adapter, entry, setting->patterns_key);
    setting->usual = fp8_adapter_setting(adapter, entry, setting->key);
    size_t order = 0;
    FP8_JSON_EACH (item, patterns) {
        Exception *exception = FP8_NEW(arena, Exception, 1);
        const char *regex =
            fp8_arena_print(arena, "(.*\\.)?(%s)$", item->string ? item->string : "(");
        bool is_read = true;
        if (!exception || !regex ||
            !fp8_regex_add(&is_read, &setting->patterns, arena, regex, exception))
            return false;
        if (!is_read)
            return FP8_FAIL(arena->error,
                            "a key of %s is no regular expression that fp8conv reads: %s; name its "
                            "layers plainly",
                            setting->patterns_key, item->string ? item->string : "");
        *exception = (Exception){item, order++};
    }
    return true;
}

static bool keep_first(void *context, void *pattern) {
    const Exception **first = context;
    const Exception *exception = pattern;
    if (!*first || exception->order < (*first)->order)
        *first = exception;
    return true;
}

static bool value_for(double *value, Setting *setting, const char *module, Fp8Error *error) {
    const Exception *first = NULL;
    if (!fp8_automaton_match(&setting->patterns, module, MOST_STEPS, keep_first, (void *)&first))
        return FP8_FAIL(error, "%s takes more steps than the limit; name its layers plainly",
                        setting->patterns_key);
    const cJSON *stated = first ? first->value : setting->usual;
    *value = stated ? stated->valuedouble : PEFT_DEFAULT;
    return !stated || cJSON_IsNumber(stated) ||
           FP8_FAIL(error, "%s is no number for %s; repair it", setting->key, module);
}

typedef struct {
    const char *prefix; // that they were read for
    Setting rank, alpha;
    bool is_stabilised;
} Scaling;

static bool scale_by_config(Fp8AdapterEntry *entry, Scaling *scaling, Fp8Arena *arena,
                            const Fp8Adapter *adapter) {
    if (!scaling->prefix) {
        *scaling = (Scaling){entry->prefix,
                             {.key = "r", .patterns_key = "rank_pattern"},
                             {.key = "lora_alpha", .patterns_key = "alpha_pattern"},
                             is_set(fp8_adapter_setting(adapter, entry, "use_rslora"))};
        if (!read_setting(&scaling->rank, arena, adapter, entry) ||
            !read_setting(&scaling->alpha, arena, adapter, entry))
            return false;
    }
    const char *module = fp8_arena_copy(arena, entry->name, fp8_module_length(entry->name));
    double rank;
    double alpha;
    if (!module || !value_for(&rank, &scaling->rank, module, arena->error) ||
        !value_for(&alpha, &scaling->alpha, module, arena->error))
        return false;
    entry->factor = alpha / (scaling->is_stabilised ? sqrt(rank) : rank);
    return rank == (double)entry->down->shape->dims[0] ||
           FP8_FAIL(arena->error,
                    "it gives %s the rank %g, and its tensor has the shape %s; use the config that "
                    "was saved with them",
                    module, rank, fp8_shape_label(entry->down->shape).text);
}

static bool scale_by_alpha(Fp8AdapterEntry *entry, Fp8Error *error) {
    const Fp8Tensor *tensor = entry->alpha;
    const Fp8Dtype *dtype = tensor->dtype;
    const bool is_integer = fp8_matches_any(dtype->name, "i32 i64");
    uint8_t bytes[sizeof(double)] = {0};
    if (fp8_shape_elements(tensor->shape) != 1 || !(is_integer || fp8_dtype_is_wide(dtype)))
        return FP8_FAIL(error, "an alpha must be one number; save the adapter again");
    if (!fp8_tensor_read_small(bytes, tensor, error))
        return false;
    const uint32_t low = (uint32_t)fp8_load_le(bytes, sizeof low);
    const Fp8Codec codec = fp8_codec(dtype->format);
    double alpha;
    memcpy(&alpha, bytes, sizeof alpha);
    if (is_integer)
        alpha =
            dtype->bits == 32 ? (int32_t)low : (double)(int64_t)fp8_load_le(bytes, sizeof bytes);
    else if (dtype->format != FP8_F64)
        alpha = fp8_decode(&codec, codec.family, low);
    entry->factor = alpha / (double)entry->down->shape->dims[0];
    return true;
}

bool fp8_adapter_find_factors(Fp8Adapter *adapter, Fp8Arena *arena) {
    Scaling scalings[FP8_NETWORKS] = {0};
    Fp8Error *error = arena->error;
    for (size_t i = 0; i < adapter->entries.count; i++) {
        Fp8AdapterEntry *entry = adapter->entries.items[i];
        const bool by_config = !adapter->has_prefixed_keys
                                   ? adapter->config.json != NULL
                                   : fp8_adapter_setting(adapter, entry, "r") != NULL;
        entry->factor = 1;
        if (entry->whole)
            continue;
        if (entry->alpha && by_config)
            return FP8_FAIL(error,
                            "the adapter's config states an alpha too; remove one of them") ||
                   FP8_LOCATE_TENSOR(error, entry->alpha);
        if (entry->alpha && !scale_by_alpha(entry, error))
            return FP8_LOCATE_TENSOR(error, entry->alpha);
        if (by_config && !scale_by_config(entry, &scalings[entry->network], arena, adapter))
            return FP8_LOCATE(error, adapter->config.path, NULL);
        entry->factor *= adapter->choice.strength;
        if (!isfinite((float)entry->factor))
            return FP8_FAIL(error, "its scale is not finite; check its alpha and the strength") ||
                   FP8_LOCATE_TENSOR(error, entry->down);
    }
    return true;
}
