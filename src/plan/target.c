#include "plan/target.h"

#include "base/checked.h"
#include "plan/diffusion_advice.h"
#include "plan/overrides.h"
#include "plan/recipes.h"

enum { MOST_CANDIDATES = 96 };

typedef struct {
    Fp8Target target;
    int score; // 0 once it is ruled out
} Candidate;

typedef struct {
    const Fp8Planning *planning;
    const Fp8Descriptions *layers;
    Fp8Engines engines;
    Candidate candidates[MOST_CANDIDATES];
    size_t count;
} Search;

// By the catalog alone: tested in more engines is best, then experts that are quantized. What was
// never tried is only taken as a model usually has it.
static int score_of(const Search *self, const Fp8Target *target, bool needs_trial) {
    int tested = 0;
    bool wide_experts = false;
    for (size_t i = 0; i < self->planning->input->model.checkpoints.count; i++) {
        const Fp8Architecture *architecture = &self->layers->architectures[i];
        const Fp8ExpertForm experts = fp8_experts_in(architecture, target->experts);
        const Fp8Label key = fp8_trial_key(target->layout, &target->recipe, experts);
        needs_trial |= experts != architecture->usual_experts;
        wide_experts |= experts == FP8_EXPERTS_WIDE;
        FP8_EACH_ENGINE (engine, self->engines) {
            const Fp8RecipeTrial *trial = fp8_architecture_trial(architecture, engine, key.text);
            if (trial && trial->loading != FP8_LOADS)
                return 0;
            tested += trial != NULL;
        }
    }
    return needs_trial && !tested ? 0 : 1 + 2 * tested + !wide_experts;
}

static void add_candidates(Search *self, const Fp8Layout *layout, Fp8Recipe recipe,
                           bool needs_trial) {
    if ((layout->engines & self->engines) != self->engines || !layout->formats ||
        !fp8_layout_holds_mix(layout, self->planning->request, &recipe))
        return;
    Fp8Target target = {layout, fp8_recipe_in(layout, &recipe, self->layers),
                        .engines = self->engines};
    // The experts' form goes by their own recipe, and those that are given one do not stay wide.
    const Fp8Override *of_experts = fp8_override_of_experts(self->layers);
    Fp8Target scored = target;
    if (of_experts)
        scored.recipe = fp8_complete_override(&(Fp8RecipeCache){0}, of_experts, &target,
                                              self->planning->request, self->layers);
    const Fp8ExpertForm last = of_experts ? FP8_EXPERTS_STACKED : FP8_EXPERTS_WIDE;
    for (target.experts = FP8_EXPERTS_SPLIT; (scored.experts = target.experts) <= last;
         target.experts++)
        if (self->count < MOST_CANDIDATES &&
            !(recipe.has_input_scale && target.experts == FP8_EXPERTS_STACKED) &&
            (!layout->only_stacks || target.experts == FP8_EXPERTS_STACKED))
            self->candidates[self->count++] =
                (Candidate){target, score_of(self, &scored, needs_trial || layout->only_stacks)};
}

// The layout that is usual comes first, and in each layout the blocks that are.
static void list_candidates(Search *self, Fp8Recipe recipe, bool has_format) {
    const Fp8Layout *named = recipe.layout ? fp8_layout_named(recipe.layout) : NULL;
    const Fp8Block blocks[] = {recipe.block, FP8_PER_ROW, FP8_USUAL_BLOCK, FP8_PER_TENSOR};
    // Engines' integer kernels are made for the usual scales.
    const bool is_fixed = blocks[0].rows || fp8_format_is_integer(recipe.scheme->element);
    self->count = 0;
    for (size_t i = 0; i < (is_fixed ? 1 : FP8_COUNT(blocks)); i++) {
        recipe.block = blocks[i];
        add_candidates(self, named ? named : &fp8_compressed_tensors, recipe, false);
        for (const Fp8Layout *const *layout = fp8_layouts; !named && *layout; layout++)
            if (*layout != &fp8_compressed_tensors)
                add_candidates(self, *layout, recipe,
                               *layout == &fp8_block_fp8 && recipe.block.rows == 1);
    }
    if (!has_format && !named && !blocks[0].rows && !recipe.scale_format)
        add_candidates(self, &fp8_gpt_oss, fp8_recipe_with_format(recipe, fp8_gpt_oss.formats),
                       true);
}

// Decides for it, since sizes and patterns can rule out what the catalog allows.
static bool try_target(Fp8Proposal *proposal, const Search *self, const Fp8Target *target) {
    Fp8Arena scratch = fp8_arena_scratch(self->planning->arena);
    const Fp8Planning planning = {&scratch, self->planning->input, self->planning->request};
    Fp8Choices choices;
    const Fp8Verdicts *verdicts =
        fp8_decide(&choices, &planning, self->layers, target)
            ? fp8_verdicts_on(&planning, self->layers, &choices, self->engines)
            : NULL;
    Fp8Proposal found = {.target = *target, .is_tested = true};
    Fp8Engines failing = 0;
    bool quantizes = false;
    for (size_t i = 0; verdicts && i < planning.input->model.checkpoints.count; i++) {
        failing |= fp8_verdicts_failing(&verdicts[i]);
        quantizes |= verdicts[i].engines != 0;
        found.quantizes_experts |=
            verdicts[i].usage.experts && verdicts[i].usage.experts != FP8_EXPERTS_WIDE;
        FP8_EACH_ENGINE (engine, verdicts[i].engines)
            found.is_tested &= verdicts[i].by_engine[engine].loading == FP8_LOADS;
    }
    if (quantizes && !failing)
        *proposal = found;
    fp8_arena_free(&scratch);
    return verdicts || !fp8_error_is_transient(scratch.error);
}

static bool search(Fp8Proposal *proposal, Search *self, Fp8Recipe recipe, bool has_format) {
    list_candidates(self, recipe, has_format);
    while (!proposal->target.layout) {
        Candidate *best = self->candidates;
        for (size_t i = 1; i < self->count; i++)
            best = self->candidates[i].score > best->score ? &self->candidates[i] : best;
        if (!self->count || !best->score)
            return true;
        best->score = 0;
        if (!try_target(proposal, self, &best->target))
            return false;
    }
    return true;
}

// Spelled out, so that it holds whatever --for would choose by itself.
static void spell_options(Fp8Proposal *proposal) {
    const Fp8Target *target = &proposal->target;
    if (!target->layout)
        return;
    const Fp8Recipe *recipe = &target->recipe;
    const bool names_layout =
        target->layout->engines & FP8_LANGUAGE_ENGINES && !target->layout->has_groups;
    const Fp8Label rest =
        names_layout ? fp8_label(" --layout %s", target->layout->name)
        : recipe->scheme->group || recipe->scheme->element != FP8_E4M3
            ? fp8_label(" --format %s", recipe->scheme->name)
        : target->layout->has_groups ? fp8_label(" --scale %s", fp8_block_label(recipe->block).text)
        : target->engines >> FP8_DIFFUSERS & 1 ? fp8_label(" --format e4m3 --scale row")
                                               : (Fp8Label){""};
    proposal->options = fp8_label("--for %s%s", fp8_engines_keys(target->engines).text, rest.text);
}

bool fp8_propose(Fp8Proposal *proposal, const Fp8Planning *planning, const Fp8Descriptions *layers,
                 Fp8Engines engines) {
    Search self = {planning, layers, engines, .count = 0};
    *proposal = (Fp8Proposal){0};
    const bool ok =
        search(proposal, &self, planning->request->recipe, planning->request->has_format);
    spell_options(proposal);
    return ok;
}

bool fp8_propose_any(Fp8Proposal *proposal, const Fp8Planning *planning,
                     const Fp8Descriptions *layers, Fp8Engines engines) {
    static const char *const formats[2][6] = {{"e4m3", "mxfp8", "nvfp4", "mxfp4", "int8", "int4"},
                                              {"nvfp4", "mxfp4", "e4m3", "mxfp8", "int4", "int8"}};
    const Fp8Recipe *recipe = &planning->request->recipe;
    const bool is_small = fp8_dtype_of(recipe->scheme->element)->bits < 6;
    Search self = {planning, layers, engines, .count = 0};
    bool ok = fp8_propose(proposal, planning, layers, engines);
    bool has_experts = false;
    for (size_t i = 0; i < planning->input->model.checkpoints.count; i++)
        has_experts |= layers->architectures[i].usual_experts != FP8_NO_EXPERTS;
    // Experts are most of a model, so a recipe that leaves them wide is the last resort.
    for (size_t i = 0; ok && i < FP8_COUNT(formats[0]) &&
                       (!proposal->target.layout || (has_experts && !proposal->quantizes_experts));
         i++) {
        Fp8Proposal other = {0};
        ok = search(&other, &self, fp8_recipe_with_format(*recipe, formats[is_small][i]), true);
        // Integers were tried in fewer models, which must not make them look better.
        if (other.target.layout &&
            (other.is_tested || !fp8_format_is_integer(other.target.recipe.scheme->element)) &&
            (!proposal->target.layout || other.quantizes_experts))
            *proposal = other;
    }
    spell_options(proposal);
    return ok;
}

// Where the recipe is not the cause. NULL if there is none.
static const char *cure_for(const Fp8Verdicts *verdicts, Fp8Engines engines) {
    const char *cure = fp8_diffusion_cure(verdicts, engines);
    return cure                                                ? cure
           : verdicts->usage.forced_name                       ? "leave it wide"
           : fp8_loses_cache_scales(&verdicts->usage, engines) ? "leave out --kv-cache"
           : engines & FP8_LANGUAGE_ENGINES && !verdicts->usage.is_folder &&
                   !verdicts->usage.architecture->is_diffusion
               ? "give a model folder as the input, and a folder as the output"
               : NULL;
}

// Says why the target, or the first layout that these engines read, will not do, if it will not.
static bool refuse(const Fp8Planning *planning, const Fp8Descriptions *layers, Fp8Target *target) {
    const Fp8Engines engines = planning->request->engines;
    Fp8Error *error = planning->arena->error;
    for (const Fp8Layout *const *layout = fp8_layouts; !target->recipe.layout && *layout; layout++)
        if ((*layout)->formats && !(target->layout->engines & engines) &&
            (*layout)->engines & engines &&
            fp8_layout_holds_mix(*layout, planning->request, &target->recipe))
            target->layout = *layout;
    Fp8Choices choices;
    Fp8Proposal other;
    const Fp8Verdicts *verdicts = fp8_decide(&choices, planning, layers, target)
                                      ? fp8_verdicts_on(planning, layers, &choices, engines)
                                      : NULL;
    if (!verdicts || !fp8_propose_any(&other, planning, layers, engines))
        return false;
    for (size_t i = 0; i < planning->input->model.checkpoints.count; i++)
        FP8_EACH_ENGINE (engine, fp8_verdicts_failing(&verdicts[i])) {
            const Fp8Engines like = fp8_verdicts_like(&verdicts[i], engine);
            const char *cure = other.target.layout ? NULL : cure_for(&verdicts[i], like);
            return FP8_FAIL_USAGE(
                       error, "%s %s; %s%s", fp8_engines_label(like).text,
                       verdicts[i].by_engine[engine].reason.text,
                       other.target.layout ? (other.is_tested ? "use " : "try ")
                       : cure              ? cure
                       : planning->request->overrides.count
                           ? "give --recipe another format, or leave it out"
                       : like == engines
                           ? "no other recipe would do better"
                           : "no one recipe suits all of these engines, so write for one at a time",
                       other.options.text) ||
                   FP8_LOCATE(error, planning->input->model.path, NULL);
        }
    return true; // if nothing is quantized, that is told later
}

bool fp8_choose_target(Fp8Target *target, const Fp8Planning *planning,
                       const Fp8Descriptions *layers) {
    const Fp8Request *request = planning->request;
    *target = (Fp8Target){fp8_layout_for(request), request->recipe, .engines = request->engines};
    if (!request->engines) {
        const bool is_bare_file =
            request->container && target->layout && target->layout->for_engines;
        target->engines = target->layout && !is_bare_file ? target->layout->engines : 0;
        return true;
    }
    // --keep-above measured its errors in the target that is chosen without it.
    Fp8Request unlimited = *request;
    unlimited.kept_wide = NULL;
    Fp8Proposal proposal;
    if (!fp8_propose(&proposal, &(Fp8Planning){planning->arena, planning->input, &unlimited},
                     layers, request->engines))
        return false;
    if (!proposal.target.layout)
        return refuse(planning, layers, target);
    *target = proposal.target;
    return !request->kept_wide || refuse(planning, layers, target);
}

bool fp8_check_target(Fp8Target *target, const Fp8Planning *planning,
                      const Fp8Descriptions *layers) {
    return !planning->request->engines || refuse(planning, layers, target);
}
