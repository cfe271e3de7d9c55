#include "plan/damage.h"

#include "base/checked.h"
#include "calibration/decoder.h"

// Ratios of the divergences in docs/accuracy.md. INT8's weights lose far less than
// FP8's, but engines round its activations too, and those lose more.
const Fp8RatedFormat fp8_rated_formats[] = {
    {"e4m7", 0.004}, {"e4m3", 1},  {"int8", 1.5}, {"mxfp6", 1.7},
    {"nvfp4", 14},   {"int4", 24}, {"mxfp4", 26}, {0},
};

double fp8_recipe_damage(const Fp8Recipe *recipe) {
    for (const Fp8RatedFormat *format = fp8_rated_formats; format->name; format++)
        if (fp8_equal(format->name, recipe->scheme->name))
            return format->damage;
    // Any other is the user's own --format, which only has to rank below the wider ones.
    const unsigned bits = fp8_dtype_of(recipe->scheme->element)->bits;
    return recipe->scheme->element == FP8_E4M3 || recipe->scheme->element == FP8_E4M3FNUZ ? 1
           : bits > 4                                                                     ? 4
                                                                                          : 30;
}

// Both figures were measured in SmolLM2. The first match holds.
typedef struct {
    const char *names;
    double prior;      // a whole weight's sensitivity, whatever its size
    double correction; // of what the statistics predict, which is too much inside attention
} Kind;

static const Kind kinds[] = {
    {"*lm_head.weight *embed*", 30, 1}, // a guess
    {"*.gate_up_proj* *.input_linear.*", 7, 1},
    {"*.down_proj* *.w2.* *.fc2.* *.output_linear.*", 4, 1},
    {"*.gate_proj.* *.up_proj.* *.w1.* *.w3.* *.fc1.*", 3.5, 1},
    {"*.qkv_proj.* *.query_key_value.*", 2, 0.6},
    {"*.v_proj.* *.to_v.* *.wv.*", 1, 0.6},
    {"*.q_proj.* *.k_proj.* *.to_q.* *.to_k.* *.wq.* *.wk.*", 0.5, 0.6},
    {"*", 1, 1},
};

static const Kind *kind_of(const char *name) {
    const Kind *kind = kinds;
    while (kind + 1 < kinds + FP8_COUNT(kinds) && !fp8_matches_any(name, kind->names))
        kind++;
    return kind;
}

// The first and last layers are the most sensitive.
static double prior_of(const char *name, uint64_t depth) {
    uint64_t number;
    const double inwards = fp8_decoder_layer(&number, name)
                               ? (double)fp8_min(number, depth - 1 - number)
                               : (double)depth;
    return kind_of(name)->prior * (1 + 2 / (1 + inwards));
}

// 0 if the statistics do not tell.
static double measured(const Fp8Calibration *calibration, const Fp8Weight *weight) {
    const Fp8LayerStatistics *layer =
        calibration ? fp8_names_get(&calibration->layers, weight->name) : NULL;
    // The output's own size is a poor stand-in: a few huge values can make up most of it.
    return !layer ? 0
                  : kind_of(weight->name)->correction * layer->sensitivity *
                        (layer->noise_mean_square > 0 ? layer->noise_mean_square
                                                      : layer->output_mean_square);
}

bool fp8_has_sensitivities(const Fp8Calibration *calibration, const Fp8Descriptions *layers) {
    bool found = false;
    for (size_t i = 0; !found && i < layers->count; i++)
        found = measured(calibration, layers->items[i].weight) > 0;
    return found;
}

const double *fp8_sensitivities(const Fp8Planning *planning, const Fp8Descriptions *layers) {
    const Fp8Calibration *calibration = planning->request->calibration;
    double *all = FP8_NEW(planning->arena, double, layers->count);
    size_t *experts = FP8_NEW(planning->arena, size_t, layers->count); // split weights, by set
    if (!all || !experts)
        return NULL;
    uint64_t depth = 0;
    for (const Fp8Description *layer = layers->items; layer < layers->items + layers->count;
         layer++) {
        uint64_t number;
        experts[layer->uniform_set] += layer->kind == FP8_LAYER_LINEAR && layer->is_expert;
        if (fp8_decoder_layer(&number, layer->weight->name))
            depth = fp8_max(depth, number + 1);
    }
    double known = 0;
    double expected = 0;
    for (size_t i = 0; i < layers->count; i++) {
        const Fp8Description *layer = &layers->items[i];
        // A layer's experts together count as the three weights of one MLP.
        all[i] = !layer->type ? 1
                              : prior_of(layer->weight->name, depth) * 3 /
                                    (double)fp8_max(experts[layer->uniform_set], 3);
        const double figure = measured(calibration, layer->weight);
        known += figure;
        expected += figure > 0 ? all[i] : 0;
    }
    // Weights that the statistics lack get their prior, in the unit of the others.
    for (size_t i = 0; known > 0 && i < layers->count; i++) {
        const double figure = measured(calibration, layers->items[i].weight);
        all[i] = figure > 0 ? figure : all[i] * known / expected;
    }
    return all;
}
