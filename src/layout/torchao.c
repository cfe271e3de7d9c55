// FP8 from torchao, as it flattens a Float8Tensor for safetensors.
#include "layout/torchao.h"

#include "layout/config.h"

bool fp8_torchao_names_a_class(Fp8Pair entry) {
    return fp8_starts_with(entry.value, "{\"_type\":");
}

bool fp8_torchao_check_entry(Fp8Pair entry, Fp8Error *error) {
    cJSON *json = NULL;
    if (!fp8_torchao_names_a_class(entry))
        return true;
    if (!fp8_json_parse(&json, entry.value, strlen(entry.value), "torchao's entry", error))
        return false;
    const char *type = fp8_json_get_string(json, "_type");
    const bool ok =
        !fp8_ends_with(type, "Tensor") || fp8_matches_any(type, "Tensor Float8Tensor") ||
        FP8_FAIL(error, "it is quantized with torchao, as its %.100s" FP8_CANNOT_UNDO, type);
    cJSON_Delete(json);
    return ok;
}

bool fp8_torchao_owns_entry(const Fp8Pairs *metadata, Fp8Pair entry) {
    if (!fp8_equal(entry.key, "tensor_names"))
        return fp8_torchao_names_a_class(entry) && strstr(entry.value, "Tensor\"");
    for (size_t i = 0; i < metadata->count; i++)
        if (fp8_torchao_names_a_class(metadata->items[i]))
            return true;
    return false;
}

const Fp8Layout fp8_torchao = {
    .name = "torchao",
    .methods = "torchao",
    .spellings = {{"._weight_qdata", "._weight_scale", ".weight", "torchao",
                   .surely_codes = "*._weight_qdata", .surely_scale = "*._weight_scale",
                   .broadcasts = true}},
};
