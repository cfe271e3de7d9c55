#include "core/engine.h"

#include <strings.h>

static const struct {
    const char *key, *name;
} names[FP8_ENGINE_COUNT] = {
    {"transformers", "transformers"}, {"vllm", "vLLM"},       {"sglang", "SGLang"},
    {"diffusers", "diffusers"},       {"comfyui", "ComfyUI"},
};

const char *fp8_engine_key(Fp8Engine engine) {
    return names[engine].key;
}

bool fp8_engines_parse(Fp8Engines *engines, const char *keys) {
    do {
        keys += strspn(keys, " ");
        const size_t length = strcspn(keys, ", ");
        Fp8Engine engine = 0;
        while (engine < FP8_ENGINE_COUNT && (strlen(names[engine].key) != length ||
                                             strncasecmp(keys, names[engine].key, length) != 0))
            engine++;
        if (engine == FP8_ENGINE_COUNT)
            return false;
        *engines |= 1U << engine;
        keys += length + strspn(keys + length, " ");
    } while (*keys == ',' && *++keys);
    return !*keys;
}

Fp8Label fp8_engines_keys(Fp8Engines engines) {
    Fp8Label label = {""};
    FP8_EACH_ENGINE (engine, engines)
        label = fp8_label("%s%s%s", label.text, *label.text ? "," : "", names[engine].key);
    return label;
}

Fp8Label fp8_engines_label(Fp8Engines engines) {
    Fp8Label label = {""};
    FP8_EACH_ENGINE (engine, engines)
        label = fp8_label("%s%s%s", label.text,
                          !*label.text            ? ""
                          : engines >> engine > 1 ? ", "
                                                  : " and ",
                          names[engine].name);
    return label;
}
