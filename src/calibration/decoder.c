#include "calibration/decoder.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/checked.h"

enum { MOST_DIGITS = 9 };

// Whole prefixes, since vision towers and draft models number their layers too.
static const char *const prefixes[] = {
    "model.layers.",
    "layers.",
    "model.language_model.layers.",
    "model.language_model.model.layers.",
    "language_model.model.layers.",
    "language_model.layers.",
    "model.text_model.layers.",
    "thinker.model.layers.",
    "llm.model.layers.",
    "backbone.layers.",
    "gpt_neox.layers.",
    "transformer.h.",
    "transformer.encoder.layers.",
};

const char *fp8_after_number(uint64_t *number, const char *text) {
    const size_t digits = strspn(text, "0123456789");
    if (!digits || digits > MOST_DIGITS || text[digits] != '.')
        return NULL;
    *number = strtoull(text, NULL, 10);
    return text + digits + 1;
}

const char *fp8_decoder_layer(uint64_t *number, const char *name) {
    for (size_t i = 0; i < FP8_COUNT(prefixes); i++)
        if (fp8_starts_with(name, prefixes[i]))
            return fp8_after_number(number, name + strlen(prefixes[i]));
    return NULL;
}

bool fp8_check_depth(uint64_t depth, uint64_t spared, const Fp8Contents *contents,
                     Fp8Error *error) {
    uint64_t held = 0;
    for (size_t i = 0; i < contents->weights.count; i++) {
        uint64_t number;
        if (fp8_decoder_layer(&number, contents->weights.items[i]->name))
            held = fp8_max(held, number + 1);
    }
    // Layers that predict further tokens follow those that the config counts, and are not run.
    const cJSON *config = contents->checkpoint->config.json;
    const cJSON *text_config = fp8_json_get(config, "text_config");
    uint64_t stated;
    if (!fp8_json_size(&stated,
                       fp8_json_get(text_config ? text_config : config, "num_hidden_layers")))
        stated = held;
    return !depth || !held ||
           (depth <= fp8_max(held, stated) && depth + spared >= fp8_min(held, stated)) ||
           FP8_FAIL(error,
                    FP8_OTHER_MODEL ": they are for %" PRIu64
                                    " layers, and this one has %" PRIu64 FP8_CALIBRATE_AGAIN,
                    depth, stated);
}
