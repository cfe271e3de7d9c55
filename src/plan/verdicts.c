#include "plan/verdicts.h"

#include "arch/diffusion.h"
#include "base/checked.h"
#include "layout/activations.h"
#include "plan/recipes.h"

// Of one checkpoint.
typedef struct {
    FP8_LIST(Fp8LayerUse) layers;
    uint8_t *by_type; // room for a usage's
} Uses;

static Fp8Verdicts *start(const Fp8Planning *planning, const Fp8Descriptions *layers,
                          bool is_folder) {
    const size_t count = planning->input->model.checkpoints.count;
    Fp8Verdicts *all = FP8_NEW(planning->arena, Fp8Verdicts, count);
    for (size_t i = 0; all && i < count; i++) {
        const Fp8Architecture *architecture = &layers->architectures[i];
        all[i].component = architecture->contents->checkpoint->component;
        all[i].architecture = architecture->name;
        all[i].usage =
            (Fp8Usage){.architecture = architecture,
                       .is_folder = is_folder,
                       .uses = FP8_NEW(planning->arena, uint8_t, architecture->types.count)};
        if (!all[i].usage.uses)
            return NULL;
    }
    return all;
}

static void judge(Fp8Verdicts *verdicts, Fp8Engines engines) {
    const Fp8Usage *usage = &verdicts->usage;
    const Fp8Architecture *architecture = usage->architecture;
    if (!usage->recipe.scheme && !usage->has_foreign_packing)
        return;
    if (!engines) {
        const Fp8Engines readers =
            usage->layout ? usage->layout->engines & FP8_DIFFUSION_ENGINES : 0;
        const bool has_config = usage->is_folder && architecture->contents->checkpoint->config.json;
        engines = architecture->is_diffusion
                      ? FP8_DIFFUSION_ENGINES
                      : readers | (has_config || !readers ? FP8_LANGUAGE_ENGINES : 0);
    }
    verdicts->engines = engines;
    for (Fp8Engine engine = 0; engine < FP8_ENGINE_COUNT; engine++)
        verdicts->is_known |= architecture->profiles[engine][FP8_OWN_PROFILE] != NULL;
    FP8_EACH_ENGINE (engine, engines)
        verdicts->by_engine[engine] = fp8_judge(usage, engine);
}

// Of the layers in one recipe, as if those in others were not there.
static Fp8Usage usage_in(const Fp8Usage *whole, const Fp8Recipe *recipe, const Uses *uses) {
    Fp8Usage part = {.architecture = whole->architecture,
                     .layout = whole->layout,
                     .is_folder = whole->is_folder,
                     .decompresses_early = whole->decompresses_early,
                     .has_foreign_scales = whole->has_foreign_scales,
                     .uses = uses->by_type};
    memset(part.uses, 0, whole->architecture->types.count);
    for (size_t i = 0; i < uses->layers.count; i++)
        if (!uses->layers.items[i].recipe ||
            fp8_recipes_alike(uses->layers.items[i].recipe, recipe))
            fp8_usage_add(&part, &uses->layers.items[i]);
    return part;
}

static bool failed_trial(const Fp8Usage *usage, Fp8Engine engine) {
    const Fp8RecipeTrial *trial =
        fp8_architecture_trial(usage->architecture, engine,
                               fp8_trial_key(usage->layout, &usage->recipe, usage->experts).text);
    return trial && trial->loading != FP8_LOADS;
}

// The catalog's trials quantize all layers alike. Where the experts have another recipe, a trial
// counts against this one only if it fails with wide experts too, and in models that have none.
static Fp8Verdict judge_part(Fp8Usage part, Fp8ExpertForm experts, Fp8Engine engine) {
    const Fp8ExpertForm forms[] = {experts, FP8_EXPERTS_WIDE, FP8_NO_EXPERTS};
    const bool has_experts = part.experts == experts;
    for (size_t i = 0; part.layout && !has_experts && i < FP8_COUNT(forms); i++) {
        part.experts = forms[i];
        if (!failed_trial(&part, engine))
            break;
    }
    return fp8_judge(&part, engine);
}

// A mix fails where one of its recipes does.
static bool judge_recipes(Fp8Verdicts *verdicts, Fp8Arena *arena, Uses *uses) {
    enum { MOST_JUDGED = 4 * FP8_MOST_OVERRIDES };
    const Fp8Recipe *recipes[MOST_JUDGED];
    size_t count = 0;
    for (size_t i = 0; i < uses->layers.count && count < MOST_JUDGED; i++) {
        const Fp8Recipe *recipe = uses->layers.items[i].recipe;
        for (size_t k = 0; recipe && k < count; k++)
            recipe = fp8_recipes_alike(recipes[k], recipe) ? NULL : recipe;
        if (recipe)
            recipes[count++] = recipe;
    }
    if (count < 2)
        return true;
    if (!(uses->by_type = FP8_NEW(arena, uint8_t, verdicts->usage.architecture->types.count)))
        return false;
    for (size_t i = 0; i < count; i++) {
        const Fp8Usage part = usage_in(&verdicts->usage, recipes[i], uses);
        FP8_EACH_ENGINE (engine, verdicts->engines & ~fp8_verdicts_failing(verdicts)) {
            const Fp8Verdict own = judge_part(part, verdicts->usage.experts, engine);
            Fp8Verdict *whole = &verdicts->by_engine[engine];
            if (fp8_loading_fails(own.loading))
                *whole = (Fp8Verdict){
                    own.loading,
                    fp8_label("%.200s (%.40s)", own.reason.text, fp8_recipe_label(recipes[i]).text),
                    NULL};
            else if (own.loading > whole->loading)
                *whole = own;
            else if (!whole->caveat)
                whole->caveat = own.caveat;
        }
    }
    return true;
}

static Fp8LayerUse use_of(const Fp8Description *layer, Fp8LayerKind kind) {
    return (Fp8LayerUse){.name = layer->weight->name,
                         .type = layer->type,
                         .role = fp8_layer_role(kind),
                         .is_expert = layer->is_expert,
                         .is_fused = layer->is_fused};
}

// One for each checkpoint.
static Uses *start_uses(Fp8Arena *arena, const Fp8Input *input) {
    Uses *uses = FP8_NEW(arena, Uses, input->model.checkpoints.count);
    for (size_t i = 0; uses && i < input->model.checkpoints.count; i++)
        if (!FP8_RESERVE(arena, uses[i].layers, input->contents[i].weights.count))
            return NULL;
    return uses;
}

static bool is_mix(const Fp8Decisions *decisions) {
    const Fp8Recipe *first = NULL;
    for (size_t i = 0; i < decisions->count; i++) {
        const Fp8Recipe *recipe = decisions->items[i].recipe;
        first = first || !recipe->scheme ? first : recipe;
        if (recipe->scheme && !fp8_recipes_alike(first, recipe))
            return true;
    }
    return false;
}

static Fp8Verdicts *judge_choices(const Fp8Planning *planning, Fp8Arena *scratch,
                                  const Fp8Descriptions *layers, const Fp8Choices *choices,
                                  Fp8Engines engines) {
    Fp8Verdicts *all = start(planning, layers, !planning->request->container);
    Uses *uses = start_uses(scratch, planning->input);
    if (!uses)
        return NULL;
    const bool keeps_uses = is_mix(&choices->decisions); // only a mix is judged again, in parts
    for (size_t i = 0; all && i < layers->count; i++) {
        const Fp8Decision *decision = &choices->decisions.items[i];
        Fp8LayerUse use = use_of(&layers->items[i], decision->kind);
        use.recipe = decision->recipe->scheme ? decision->recipe : NULL;
        const Fp8Shape shape = fp8_decision_slice_shape(decision);
        if (!(use.shape = fp8_shape_keep(scratch, &shape)))
            return NULL;
        use.original = decision->dtype;
        // A bare array is no model.
        if (decision->action == FP8_DROPPED ||
            (!engines && decision->weight->codes.tensor->file->lone))
            continue;
        fp8_usage_add(&all[decision->checkpoint].usage, &use);
        if (keeps_uses && !FP8_APPEND(scratch, uses[decision->checkpoint].layers, use))
            return NULL;
    }
    for (size_t i = 0; all && i < planning->input->model.checkpoints.count; i++) {
        all[i].usage.layout = choices->target.layout;
        all[i].usage.decompresses_early = true;
        judge(&all[i], engines);
        if (!judge_recipes(&all[i], planning->arena, &uses[i]))
            return NULL;
    }
    return all;
}

Fp8Verdicts *fp8_verdicts_on(const Fp8Planning *planning, const Fp8Descriptions *layers,
                             const Fp8Choices *choices, Fp8Engines engines) {
    Fp8Arena scratch = fp8_arena_scratch(planning->arena);
    Fp8Verdicts *all = judge_choices(planning, &scratch, layers, choices, engines);
    fp8_arena_free(&scratch);
    return all;
}

Fp8Verdicts *fp8_verdicts_on_input(const Fp8Planning *planning, const Fp8Descriptions *layers) {
    Fp8Verdicts *all = start(planning, layers, planning->input->model.is_folder);
    Uses *uses = start_uses(planning->arena, planning->input);
    if (!uses)
        return NULL;
    for (size_t i = 0; all && i < layers->count; i++) {
        const Fp8Description *layer = &layers->items[i];
        const Fp8Weight *weight = layer->weight;
        Fp8Usage *usage = &all[layer->checkpoint].usage;
        const Fp8Contents *contents = usage->architecture->contents;
        Fp8Recipe recipe = fp8_recipe_of(weight);
        recipe.has_cache_scales = fp8_config_has_cache_scales(&contents->config);
        recipe.has_input_scale =
            fp8_config_input_scale(&contents->config) &&
            fp8_names_get_joined(&contents->checkpoint->tensors, weight->name,
                                 fp8_module_length(weight->name),
                                 weight->global ? FP8_INPUT_GLOBAL_SCALE : FP8_INPUT_SCALE);
        // Names can mislead, so only what no engine quantizes counts against other people's files.
        const bool is_surely_wide =
            layer->kind == FP8_LAYER_NORM || layer->kind == FP8_LAYER_BIAS ||
            layer->kind == FP8_LAYER_CONV1D || layer->kind == FP8_LAYER_CONVOLUTION ||
            (!(planning->request->engines & FP8_DIFFUSION_ENGINES) &&
             fp8_matches_any(weight->name,
                             "*.embed_tokens.weight *.mlp.gate.weight *_moe.gate.weight"));
        usage->has_foreign_scales |=
            !(planning->request->engines & FP8_DIFFUSION_ENGINES) &&
            !fp8_pairs_get(&weight->codes.tensor->file->metadata, FP8_OWN_KEY) &&
            ((recipe.scheme && recipe.has_cache_scales) ||
             fp8_matches_any(weight->name, FP8_INPUT_SCALES));
        usage->has_foreign_packing |= weight->codes.packing != NULL;
        Fp8LayerUse use = use_of(layer, is_surely_wide ? layer->kind : FP8_LAYER_LINEAR);
        if (recipe.scheme && !(use.recipe = fp8_recipe_keep(planning->arena, &recipe)))
            return NULL;
        use.shape = weight->shape;
        use.original = weight->original;
        fp8_usage_add(usage, &use);
        if (!FP8_APPEND(planning->arena, uses[layer->checkpoint].layers, use))
            return NULL;
        if (recipe.scheme && !usage->layout) {
            const Fp8Layout *declared = contents->config.layout;
            const Fp8Layout *stored = fp8_layout_named(weight->layout);
            usage->layout = declared && declared != &fp8_native                   ? declared
                            : stored && !(stored->engines & FP8_LANGUAGE_ENGINES) ? stored
                            : fp8_looks_like_bfl(weight)                          ? &fp8_bfl
                                                                                  : NULL;
        }
    }
    for (size_t i = 0; all && i < planning->input->model.checkpoints.count; i++) {
        const cJSON *declared = planning->input->contents[i].config.quantization;
        all[i].usage.decompresses_early = cJSON_IsTrue(fp8_json_get(declared, "dequantize"));
        judge(&all[i], planning->request->engines);
        if (!judge_recipes(&all[i], planning->arena, &uses[i]))
            return NULL;
    }
    return all;
}

Fp8Engines fp8_verdicts_failing(const Fp8Verdicts *verdicts) {
    Fp8Engines failing = 0;
    FP8_EACH_ENGINE (engine, verdicts->engines)
        failing |= (Fp8Engines)fp8_loading_fails(verdicts->by_engine[engine].loading) << engine;
    return failing;
}

Fp8Engines fp8_verdicts_like(const Fp8Verdicts *verdicts, Fp8Engine engine) {
    Fp8Engines like = 0;
    FP8_EACH_ENGINE (other, verdicts->engines)
        like |= (Fp8Engines)fp8_equal(verdicts->by_engine[other].reason.text,
                                      verdicts->by_engine[engine].reason.text)
                << other;
    return like;
}
