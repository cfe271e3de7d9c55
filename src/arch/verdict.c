#include "arch/verdict.h"

#include "arch/diffusion.h"
#include "arch/diffusion_limits.h"
#include "arch/mistral.h"
#include "base/checked.h"

enum { USED_WIDE = 1, USED_QUANTIZED = 2, USED_BY_EXPERTS = 4 };

enum {
    RAGGED_BLOCKS = 1 << 0,
    RAGGED_FUSED = 1 << 1,
    NOT_BF16 = 1 << 2,
    OTHER_SCALE_TYPE = 1 << 3,
    FORCED = 1 << 4,
    MIXED_RECIPES = 1 << 5,
    UNUSUAL_BLOCKS = 1 << 6,
    STORED_SCALES = 1 << 7, // for inputs or the cache
    STATIC_EXPERTS = 1 << 8,
    STATIC_ROW_EXPERTS = 1 << 9,
    FOUR_RECIPES = 1 << 10,
    NO_MARLIN_TILE = 1 << 11,
    ODD_SIZES = 1 << 12, // for which no integer kernel is known to exist
    ANY_SIZES = 1 << 13,
    MIXED_EXPERTS = 1 << 14,
    INT8_EXPERTS = 1 << 15,
    INT4_EXPERTS = 1 << 16,
    INT4_EXPERTS_IN_MIX = 1 << 17,
};

enum { MARLIN_TILE = 64, MARLIN_LONG_TILE = 128, CUTLASS_ALIGNMENT = 16 };

enum { TRANSFORMERS = 1 << FP8_TRANSFORMERS, VLLM = 1 << FP8_VLLM, GPUS_IN_A_HOST = 8 };

// What tiny models of one size and type cannot show. docs/engines.md lists these for users.
static const struct {
    Fp8Engines engines;
    const char *keys; // globs on the recipe's
    unsigned fact;
    Fp8Loading loading; // FP8_LOADS for a caveat
    const char *text;
} defects[] = {
    {TRANSFORMERS, "fp8 fp8-group", RAGGED_BLOCKS, FP8_MISREADS,
     "will refuse or misread sizes that are no multiple of the block"},
    {VLLM, "fp8", RAGGED_FUSED, FP8_MISREADS,
     "will misplace the scales of fused layers whose sizes are no multiple of the block, with no "
     "error"},
    {FP8_SERVING_ENGINES, "block fp8", RAGGED_FUSED, FP8_RAISES,
     "will refuse fused layers whose sizes are no multiple of the block"},
    {TRANSFORMERS, "mxfp8 mxfp6 mxfp4 nvfp4", NOT_BF16, FP8_RAISES_IN_FORWARD,
     "will restore these weights as bfloat16, and fail to run them unless the model is loaded with "
     "dtype=bfloat16"},
    {1 << FP8_SGLANG, "mxfp4", NOT_BF16, FP8_RAISES,
     "will refuse MXFP4 unless the model is loaded as bfloat16"},
    {1 << FP8_SGLANG, "mxfp6", ANY_SIZES, FP8_RAISES, "will refuse MXFP6"},
    {1 << FP8_SGLANG, "int4*", NO_MARLIN_TILE, FP8_RAISES,
     "will refuse INT4 unless each layer's width is a multiple of 64, and its width or height one "
     "of 128"},
    {FP8_SERVING_ENGINES, "int4 int8", ODD_SIZES, FP8_UNTESTED,
     "went untested with integers in layers of these sizes"},
    {TRANSFORMERS | 1 << FP8_SGLANG, "*", INT8_EXPERTS, FP8_RAISES, "will refuse INT8 experts"},
    {1 << FP8_SGLANG, "*", INT4_EXPERTS_IN_MIX, FP8_RAISES,
     "will refuse INT4 experts beside another format"},
    {VLLM, "int8-tensor", INT8_EXPERTS, FP8_RAISES,
     "will refuse INT8 experts with a scale per tensor"},
    {VLLM, "int4-row", INT4_EXPERTS, FP8_RAISES, "will refuse INT4 experts with a scale per row"},
    {1 << FP8_SGLANG, "int4-group", ANY_SIZES, FP8_RAISES_IN_FORWARD,
     "will fail to run INT4 in groups other than 32, 64 and 128"},
    {FP8_SERVING_ENGINES, "*", STATIC_ROW_EXPERTS, FP8_RAISES,
     "will refuse static activations for experts that have a scale per row"},
    {TRANSFORMERS, "*", MIXED_EXPERTS, FP8_MISREADS,
     "will refuse or misread experts whose recipe differs from layer to layer"},
    {TRANSFORMERS, "*", STATIC_EXPERTS, FP8_LOADS,
     "passes over the experts' input scales, and leaves their inputs wide"},
    {TRANSFORMERS, "row tensor block group int*", OTHER_SCALE_TYPE, FP8_LOADS,
     "rounds these scales to the model's type, which adds a little error; give that type as "
     "--scale-type"},
};

// What the tests load with stored scales for activations. The catalog has no such trials.
#define TYPES_WITH_SCALES "llama qwen3 mixtral qwen3_moe"
#define KEYS_WITH_SCALES "row tensor nvfp4 row/split tensor/split nvfp4/split"
#define UNSCALED_CACHE_IN_SGLANG "qwen3 mixtral qwen3_moe"

// Marlin pads the rows to its tile. Keys and values, and gates and ups, are fused in pairs.
static unsigned integer_facts(const Fp8LayerUse *layer, uint64_t rows, uint64_t cols) {
    if (layer->recipe->scheme->element == FP8_INT8)
        return rows % CUTLASS_ALIGNMENT || cols % CUTLASS_ALIGNMENT ? ODD_SIZES : 0;
    if (layer->recipe->scheme->element != FP8_INT4)
        return 0;
    if (cols % MARLIN_TILE)
        return NO_MARLIN_TILE | ODD_SIZES;
    if (layer->is_expert)
        return rows % MARLIN_TILE || (cols % MARLIN_LONG_TILE && rows % MARLIN_LONG_TILE)
                   ? ODD_SIZES
                   : 0;
    if (cols % MARLIN_LONG_TILE == 0)
        return 0;
    if (layer->is_fused && fp8_matches_any(layer->name, "*.gate_proj.* *.up_proj.* *.w1.* *.w3.*"))
        rows *= 2;
    else if (layer->is_fused && rows % MARLIN_TILE)
        return ODD_SIZES;
    else if (layer->is_fused && fp8_matches_any(layer->name, "*.k_proj.* *.v_proj.*"))
        return 0;
    return fp8_round_up(rows, MARLIN_TILE) % MARLIN_LONG_TILE ? NO_MARLIN_TILE : 0;
}

static unsigned facts_of(const Fp8LayerUse *layer) {
    const Fp8Recipe *recipe = layer->recipe;
    const Fp8Block block = recipe->block;
    const uint64_t cols = fp8_shape_cols(layer->shape);
    const uint64_t rows = layer->shape->rank > 1 ? layer->shape->dims[layer->shape->rank - 2] : 1;
    const bool has_blocks = block.cols != FP8_ALL && !recipe->scheme->group;
    const bool rows_ragged = rows % block.rows != 0;
    // No block straddles two layers if only the last of a fused set is ragged, as in MLA.
    const bool straddles = rows_ragged && block.rows != FP8_ALL && layer->is_fused &&
                           !strstr(layer->name, ".kv_a_proj_with_mqa.");
    const bool inexact_scales = !recipe->scheme->group && !recipe->power_of_two &&
                                recipe->scale_format != layer->original->format &&
                                layer->original->bits == 16;
    return ((rows_ragged && rows > block.rows) || (cols % block.cols && cols > block.cols)
                ? RAGGED_BLOCKS
                : 0) |
           (straddles ? RAGGED_FUSED : 0) |
           (has_blocks && block.rows != 1 && !fp8_block_equal(block, FP8_USUAL_BLOCK)
                ? UNUSUAL_BLOCKS
                : 0) |
           (layer->original->format != FP8_BF16 ? NOT_BF16 : 0) |
           (layer->is_expert && recipe->has_input_scale && fp8_block_equal(block, FP8_PER_ROW)
                ? STATIC_ROW_EXPERTS
                : 0) |
           (fp8_recipe_calibrated_option(recipe) ? STORED_SCALES : 0) |
           (layer->is_expert && recipe->has_input_scale ? STATIC_EXPERTS : 0) |
           (layer->is_expert && recipe->scheme->element == FP8_INT8 ? INT8_EXPERTS : 0) |
           (layer->is_expert && recipe->scheme->element == FP8_INT4 ? INT4_EXPERTS : 0) |
           (inexact_scales ? OTHER_SCALE_TYPE : 0) |
           (layer->role == FP8_ROLE_NOT_LINEAR ? FORCED : 0) | integer_facts(layer, rows, cols) |
           ANY_SIZES;
}

// Tensor parallelism cuts the layers that end a block along their columns, and the others along
// their rows. Each GPU's share must be whole blocks.
static void limit_gpus(Fp8Usage *usage, const Fp8LayerUse *layer) {
    const bool by_cols =
        fp8_matches_any(layer->type->pattern, "*.down_proj *.w2 *.o_proj *.out_proj *.fc2");
    const uint64_t block = by_cols ? layer->recipe->block.cols : layer->recipe->block.rows;
    const uint64_t size = layer->shape->dims[layer->shape->rank - (by_cols ? 1 : 2)];
    // Engines repeat key and value heads rather than cut them.
    if (block == FP8_ALL || block == 1 || size % block ||
        !(by_cols ||
          fp8_matches_any(layer->type->pattern,
                          "*.gate_proj *.up_proj *.w1 *.w3 *.q_proj *.gate_up_proj *.fc1")))
        return;
    unsigned gpus = 1;
    while (gpus < GPUS_IN_A_HOST && size % (2 * gpus * block) == 0)
        gpus *= 2;
    if (gpus < (usage->most_gpus ? usage->most_gpus : GPUS_IN_A_HOST)) {
        usage->most_gpus = gpus;
        usage->limiting_name = layer->name;
    }
}

static void note_recipe(Fp8Usage *usage, const Fp8LayerUse *layer) {
    const Fp8Recipe *recipe = layer->recipe;
    if (!usage->recipe.scheme)
        usage->recipe = *recipe;
    const bool is_first = fp8_recipes_alike(recipe, &usage->recipe);
    if (!is_first && !usage->second.scheme)
        usage->second = *recipe;
    if (!is_first || recipe->has_input_scale != usage->recipe.has_input_scale)
        usage->facts |= MIXED_RECIPES;
    const bool is_later = !is_first && !fp8_recipes_alike(recipe, &usage->second);
    if (is_later && !usage->third.scheme)
        usage->third = *recipe;
    if (is_later && !fp8_recipes_alike(recipe, &usage->third))
        usage->facts |= FOUR_RECIPES;
    if (layer->is_expert && !usage->expert_recipe.scheme)
        usage->expert_recipe = *recipe;
    if (layer->is_expert && !fp8_recipes_alike(recipe, &usage->expert_recipe))
        usage->facts |= MIXED_EXPERTS;
    const Fp8Scheme *of_experts = usage->expert_recipe.scheme;
    if (of_experts && of_experts->element == FP8_INT4 &&
        (recipe->scheme != of_experts || usage->recipe.scheme != of_experts ||
         (usage->second.scheme && usage->second.scheme != of_experts)))
        usage->facts |= INT4_EXPERTS_IN_MIX;
}

void fp8_usage_add(Fp8Usage *usage, const Fp8LayerUse *layer) {
    const Fp8Recipe *recipe = layer->recipe;
    if (layer->type)
        usage->uses[layer->type->index] |=
            (recipe ? USED_QUANTIZED : USED_WIDE) | (layer->is_expert ? USED_BY_EXPERTS : 0);
    if (layer->is_expert && (recipe || !usage->experts))
        usage->experts = !recipe                   ? FP8_EXPERTS_WIDE
                         : layer->shape->rank == 3 ? FP8_EXPERTS_STACKED
                                                   : FP8_EXPERTS_SPLIT;
    if (!recipe)
        return;
    note_recipe(usage, layer);
    usage->facts |= facts_of(layer);
    if (layer->role == FP8_ROLE_NOT_LINEAR)
        usage->forced_name = layer->name;
    if (!layer->is_expert &&
        fp8_diffusion_needs_wide(usage->architecture, FP8_COMFYUI, layer->name, recipe->scheme))
        usage->only_wide_in_comfyui = layer->name;
    if (layer->type)
        limit_gpus(usage, layer);
}

static Fp8Verdict failure_in(const Fp8RecipeTrial *trial, const char *what) {
    static const char *const texts[] = {
        [FP8_MISREADS] = "will load %s as garbage, with no error",
        [FP8_MISREADS_DRAFT] = "will load %s, but not its MTP layer for speculative decoding",
        [FP8_RAISES] = "will refuse %s",
        [FP8_RAISES_IN_FORWARD] = "will load %s, but fail to run it",
        [FP8_RAISES_IN_GENERATE] = "will load %s, but fail in generate()",
    };
    return (Fp8Verdict){trial->loading, fp8_label(texts[trial->loading], what), NULL};
}

static Fp8Verdict judge_layout(const Fp8Usage *usage, Fp8Engine engine) {
    const Fp8Contents *contents = usage->architecture->contents;
    const bool is_language = FP8_LANGUAGE_ENGINES >> engine & 1;
    if (is_language && usage->architecture->is_diffusion && !fp8_is_transformers_model(contents))
        return (Fp8Verdict){FP8_RAISES, {"cannot load a diffusion model"}, NULL};
    const bool reads_params =
        engine == FP8_VLLM && usage->is_folder && fp8_mistral_params(contents->checkpoint);
    if (reads_params && usage->layout && usage->layout->engines >> engine & 1 &&
        (usage->facts & MIXED_RECIPES || !fp8_mistral_takes(contents->checkpoint, &usage->recipe)))
        return (Fp8Verdict){
            FP8_RAISES, {"cannot load this model and recipe in Mistral's own format"}, NULL};
    if (is_language && !reads_params && !(usage->is_folder && contents->checkpoint->config.json))
        return (Fp8Verdict){
            FP8_RAISES,
            {"cannot load quantized weights without a model folder and its config.json"},
            NULL};
    if (!usage->layout)
        return (Fp8Verdict){
            FP8_MISREADS, {"will not apply these scales, since nothing declares them"}, NULL};
    if (!(usage->layout->engines >> engine & 1))
        return (Fp8Verdict){engine == FP8_COMFYUI ? FP8_MISREADS : FP8_RAISES,
                            fp8_label("cannot load the layout %s", usage->layout->name), NULL};
    const Fp8Obstacle *obstacle =
        fp8_diffusion_obstacle(usage->architecture, engine, usage->layout, usage->is_folder);
    if (obstacle)
        return (Fp8Verdict){FP8_MISREADS, fp8_label("%s", obstacle->reason), NULL};
    if (engine == FP8_COMFYUI && usage->only_wide_in_comfyui)
        return (Fp8Verdict){FP8_MISREADS,
                            fp8_label("will refuse or misread %.160s, which it takes only wide",
                                      usage->only_wide_in_comfyui),
                            NULL};
    if (usage->facts & FORCED)
        return (Fp8Verdict){
            FP8_MISREADS,
            fp8_label("will load %.160s as garbage, as it is quantized but no linear layer",
                      usage->forced_name),
            NULL};
    return (Fp8Verdict){0};
}

bool fp8_loses_cache_scales(const Fp8Usage *usage, Fp8Engines engines) {
    return engines >> FP8_SGLANG & 1 && usage->recipe.has_cache_scales &&
           !usage->has_foreign_scales &&
           fp8_matches_any(usage->architecture->name, UNSCALED_CACHE_IN_SGLANG);
}

static Fp8Verdict judge_head(const Fp8Usage *usage, Fp8Engine engine) {
    const Fp8RecipeTrial *trial = fp8_architecture_trial(
        usage->architecture, engine,
        fp8_label("%s+head", fp8_recipe_key(usage->layout, &usage->recipe).text).text);
    if (!trial || (trial->loading == FP8_LOADS && usage->facts & STORED_SCALES))
        return (Fp8Verdict){FP8_UNTESTED, {"went untested with this model's head quantized"}, NULL};
    return trial->loading == FP8_LOADS ? (Fp8Verdict){0}
                                       : failure_in(trial, "this model with its head quantized");
}

// Some layers of this type, which can be quantized, are wide, so the ignore list has to work.
static Fp8Verdict judge_partly_wide(const Fp8Usage *usage, Fp8Engine engine,
                                    const Fp8LayerType *type) {
    const bool experts = usage->uses[type->index] & USED_BY_EXPERTS;
    const Fp8Layout *layout = usage->layout;
    const char *family = !layout->has_groups ? layout->name
                         : fp8_format_is_integer(usage->recipe.scheme->element) ||
                                 usage->recipe.scheme->element == FP8_E2M3
                             ? usage->recipe.scheme->name
                         : usage->recipe.scheme->element == FP8_E2M1 ? "4-bit"
                                                                     : "8-bit";
    const Fp8RecipeTrial *trial =
        fp8_architecture_trial(usage->architecture, engine,
                               fp8_label("%s+%s", family, experts ? "experts" : "partly").text);
    if (!trial)
        return (Fp8Verdict){FP8_UNTESTED, {"went untested with some of these layers wide"}, NULL};
    if (fp8_matches_any(type->pattern, trial->wide))
        return (Fp8Verdict){
            FP8_MISREADS,
            fp8_label("will refuse or misread %.160s, which it takes only quantized",
                      type->pattern + 1),
            NULL};
    return trial->loading == FP8_LOADS
               ? (Fp8Verdict){0}
               : failure_in(trial, experts ? "this model with some of its experts wide"
                                           : "this model with some of its layers wide");
}

static Fp8Verdict worse_of(Fp8Verdict a, Fp8Verdict b) {
    return b.loading > a.loading ? b : a;
}

// Where the commonest mix fails though its recipes load alone, mixing itself is at fault.
static const Fp8RecipeTrial *trial_against_mixing(const Fp8Usage *usage, Fp8Engine engine) {
    const char *const keys[] = {"row", "nvfp4", "row&nvfp4"};
    const Fp8RecipeTrial *trial = NULL;
    for (size_t i = 0; i < FP8_COUNT(keys); i++) {
        trial =
            fp8_architecture_trial(usage->architecture, engine,
                                   fp8_label("%s%s", keys[i], usage->experts ? "/split" : "").text);
        if (!trial || (trial->loading == FP8_LOADS) != (i + 1 < FP8_COUNT(keys)))
            return NULL;
    }
    return trial;
}

// Mixes are tried in twos and threes. Their keys name the experts' recipe last, if there is just
// one.
static const Fp8RecipeTrial *trial_of_mix(const Fp8Usage *usage, Fp8Engine engine) {
    if (!usage->second.scheme || usage->facts & FOUR_RECIPES ||
        (usage->experts && usage->experts != FP8_EXPERTS_SPLIT))
        return NULL;
    const Fp8Recipe *recipes[] = {&usage->recipe, &usage->second, &usage->third};
    const size_t count = usage->third.scheme ? 3 : 2;
    const bool in_several = usage->facts & MIXED_EXPERTS;
    const char *form = in_several ? "+experts" : usage->experts ? "/split" : "";
    const Fp8RecipeTrial *trial = NULL;
    for (size_t last = 0; last < count; last++) {
        if (usage->experts && !in_several &&
            !fp8_recipes_alike(recipes[last], &usage->expert_recipe))
            continue;
        // Going round in steps of 1 and of 2 gives every order of three.
        for (size_t step = 1; !trial && step < count; step++) {
            Fp8Label key = {""};
            for (size_t i = 1; i <= count; i++)
                key = fp8_label(
                    "%.128s%.32s%s", key.text,
                    fp8_recipe_key(usage->layout, recipes[(last + i * step) % count]).text,
                    i < count ? "&" : form);
            trial = fp8_architecture_trial(usage->architecture, engine, key.text);
        }
    }
    return trial && trial->loading == FP8_LOADS && usage->facts & STORED_SCALES ? NULL : trial;
}

static Fp8Verdict judge_by_catalog(const Fp8Usage *usage, Fp8Engine engine) {
    const Fp8Architecture *architecture = usage->architecture;
    const Fp8Profile *own = architecture->profiles[engine][FP8_OWN_PROFILE];
    const Fp8Label key = fp8_trial_key(usage->layout, &usage->recipe, usage->experts);
    const Fp8RecipeTrial *trial = usage->facts & MIXED_RECIPES
                                      ? trial_of_mix(usage, engine)
                                      : fp8_architecture_trial(architecture, engine, key.text);
    if (!trial && usage->facts & MIXED_RECIPES)
        trial = trial_against_mixing(usage, engine);
    if (trial && trial->loading != FP8_LOADS)
        return failure_in(
            trial, usage->facts & MIXED_RECIPES         ? "this mix of recipes"
                   : usage->experts == FP8_EXPERTS_WIDE ? "this recipe with wide experts"
                   : trial == fp8_profile_trial(architecture->profiles[engine][FP8_GENERAL_PROFILE],
                                                key.text)
                       ? "most models in this recipe"
                       : "this model in this recipe");
    if (engine == FP8_TRANSFORMERS && !usage->decompresses_early &&
        fp8_needs_early_decompression(architecture, key.text))
        return (Fp8Verdict){
            FP8_RAISES_IN_GENERATE,
            {"will fail in generate(), since the config lacks \"dequantize\": true"},
            NULL};
    const char *unknown = NULL;
    Fp8Verdict worst = {0};
    for (size_t i = 0; i < architecture->types.count; i++) {
        const Fp8LayerType *type = architecture->types.items[i];
        const bool known = own && fp8_matches_any(type->pattern, own->linear);
        const bool needs_wide = fp8_engine_needs_wide(architecture, engine, key.text, type);
        if (usage->uses[i] & USED_QUANTIZED && needs_wide &&
            (!(usage->facts & MIXED_RECIPES) || engine == FP8_COMFYUI))
            return (Fp8Verdict){FP8_MISREADS,
                                fp8_label("will refuse or misread %.160s, which it takes only wide",
                                          type->pattern + 1),
                                NULL};
        if (usage->layout->only_stacks &&
            usage->uses[i] == (USED_WIDE | USED_QUANTIZED | USED_BY_EXPERTS))
            return (Fp8Verdict){FP8_MISREADS,
                                {"will take the wide experts for quantized ones in this layout"},
                                NULL};
        if (usage->uses[i] & USED_WIDE && type->is_draft && known && !needs_wide &&
            fp8_needs_quantized_draft(architecture, engine, key.text))
            return (Fp8Verdict){
                FP8_MISREADS_DRAFT,
                {"will refuse or misread a wide MTP layer for speculative decoding"},
                NULL};
        if (usage->uses[i] & USED_QUANTIZED && fp8_ends_with(type->pattern, ".lm_head"))
            worst = worse_of(worst, judge_head(usage, engine));
        else if (usage->uses[i] & USED_QUANTIZED && !known)
            unknown = type->pattern + 1;
        if (usage->uses[i] & USED_WIDE && known && type->is_linear && !needs_wide &&
            !usage->layout->only_stacks &&
            !(usage->uses[i] & USED_BY_EXPERTS && usage->experts == FP8_EXPERTS_WIDE))
            worst = worse_of(worst, judge_partly_wide(usage, engine, type));
    }
    if (fp8_loading_fails(worst.loading))
        return worst;
    if (!own)
        return (Fp8Verdict){FP8_UNTESTED, {"went untested with this architecture"}, NULL};
    if (!fp8_equal(own->text_type, architecture->text_type))
        return (Fp8Verdict){
            FP8_UNTESTED, {"went untested with this text model in this architecture"}, NULL};
    if (unknown)
        return (Fp8Verdict){FP8_UNTESTED, fp8_label("went untested with %.160s quantized", unknown),
                            NULL};
    if (usage->has_foreign_scales ||
        (usage->facts & STORED_SCALES && !(fp8_matches_any(architecture->name, TYPES_WITH_SCALES) &&
                                           fp8_matches_any(key.text, KEYS_WITH_SCALES))))
        return (Fp8Verdict){
            FP8_UNTESTED, {"went untested with stored scales for activations"}, NULL};
    if (!trial || usage->facts & UNUSUAL_BLOCKS)
        return (Fp8Verdict){FP8_UNTESTED, {"went untested with this model in this recipe"}, NULL};
    return worst;
}

Fp8Verdict fp8_judge(const Fp8Usage *usage, Fp8Engine engine) {
    if (usage->has_foreign_packing)
        return (Fp8Verdict){FP8_UNTESTED, {"went untested with integers packed in this way"}, NULL};
    if (engine == FP8_DIFFUSERS && usage->layout &&
        usage->layout->engines >> FP8_TRANSFORMERS & 1 &&
        fp8_is_transformers_model(usage->architecture->contents))
        engine = FP8_TRANSFORMERS; // which diffusers hands such a model to
    Fp8Verdict verdict = judge_layout(usage, engine);
    if (verdict.loading != FP8_LOADS)
        return verdict;
    if (fp8_loses_cache_scales(usage, 1U << engine))
        return (Fp8Verdict){
            FP8_MISREADS,
            {"will keep this model's cache in FP8 without its scales, with no error"},
            NULL};
    const Fp8Label key = fp8_recipe_key(usage->layout, &usage->recipe);
    verdict = judge_by_catalog(usage, engine);
    if (!fp8_loading_fails(verdict.loading))
        verdict.caveat = usage->layout->caveat;
    for (size_t i = 0; !fp8_loading_fails(verdict.loading) && i < FP8_COUNT(defects); i++) {
        if (!(defects[i].engines >> engine & 1) || !(usage->facts & defects[i].fact) ||
            !fp8_matches_any(key.text, defects[i].keys))
            continue;
        if (defects[i].loading == FP8_LOADS)
            verdict.caveat = defects[i].text;
        else
            verdict = (Fp8Verdict){defects[i].loading, fp8_label("%s", defects[i].text), NULL};
    }
    return verdict;
}
