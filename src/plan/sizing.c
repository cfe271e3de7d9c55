#include "plan/sizing.h"

#include <inttypes.h>

#include "arch/fusion.h"
#include "base/checked.h"
#include "plan/allotment.h"
#include "plan/damage.h"
#include "plan/emit.h"
#include "plan/outline.h"
#include "plan/recipes.h"

enum { ENTRY_BYTES = 72 }; // about what a header takes for a tensor, besides its name

typedef struct {
    const Fp8Planning *planning;
    const Fp8Descriptions *layers;
    Fp8Target *target;
    const Fp8Override **by_set;
    const double *sensitivities; // by description
    Fp8Override *candidates;     // one for each offer; the last keeps a weight as it is
    Fp8Engines failing;          // with one of them anyway, and not named by --for
    size_t count;                // of candidates
    Fp8Item *sets;               // the offers for each uniform set
    size_t set_count;
    size_t *set_of;         // by description
    Fp8Allotment allotment; // of the sets, less the experts' if those are one item
    size_t *item_of;        // by set
} Sizer;

static bool find_failing(Fp8Engines *failing, const Fp8Planning *planning, const Fp8Plan *plan) {
    const Fp8Verdicts *verdicts =
        fp8_verdicts_on(planning, &plan->layers, &plan->choices, planning->request->engines);
    *failing = 0;
    for (size_t i = 0; verdicts && i < planning->input->model.checkpoints.count; i++)
        *failing |= fp8_verdicts_failing(&verdicts[i]);
    return verdicts;
}

static void add_offers(Sizer *self, const Fp8Plan *plan) {
    const size_t index = self->count++;
    for (size_t i = 0; i < self->layers->count; i++) {
        const Fp8Decision *decision = &plan->choices.decisions.items[i];
        const Fp8Product *product = &plan->products.items[i];
        Fp8Offer *offer = &self->sets[self->set_of[i]].offers[index];
        offer->bytes += product->bytes;
        for (size_t k = 0; k < product->tensors.count; k++)
            offer->bytes += ENTRY_BYTES + strlen(product->tensors.items[k]->name);
        if (decision->action == FP8_QUANTIZED || decision->action == FP8_REQUANTIZED)
            offer->damage += self->sensitivities[i] * fp8_recipe_damage(decision->recipe);
    }
}

// Gives it to every set, to learn their sizes and whether the engines load it.
static bool try_candidate(Sizer *self, Fp8Override candidate) {
    const Fp8Planning *outer = self->planning;
    Fp8Arena scratch = {.error = outer->arena->error, .cancel = outer->arena->cancel};
    const Fp8Planning planning = {&scratch, outer->input, outer->request};
    Fp8Override *slot = &self->candidates[self->count];
    *slot = candidate;
    for (size_t i = 0; i < self->layers->count; i++)
        self->by_set[i] = slot;
    Fp8Plan plan = {.layers = *self->layers};
    Fp8Engines failing = 0;
    const bool ok = fp8_decide(&plan.choices, &planning, self->layers, self->target) &&
                    (!candidate.scheme || find_failing(&failing, &planning, &plan)) &&
                    fp8_emit(&plan.products, &planning, &plan.choices);
    if (ok && (!failing || !outer->request->engines || !self->count)) {
        self->failing |= failing;
        add_offers(self, &plan);
    }
    fp8_arena_free(&scratch);
    return ok;
}

static unsigned bits_of(const Fp8Scheme *scheme) {
    return fp8_dtype_of(scheme->element)->bits;
}

// --format, if given, is the least, and says whether the cards want floats or integers. Integers
// need a named engine otherwise, and so does MXFP6, which not every engine of the layout has.
static bool is_candidate(const Sizer *self, const Fp8Scheme *scheme) {
    const bool is_integer = fp8_format_is_integer(scheme->element);
    const Fp8Request *request = self->planning->request;
    const Fp8Scheme *own = request->recipe.scheme;
    const Fp8Recipe recipe =
        fp8_recipe_overridden(request->recipe, &(Fp8Override){.scheme = scheme});
    return scheme != own && fp8_layout_holds(self->target->layout, &recipe) &&
           (scheme->element != FP8_E2M3 || request->engines || !self->target->layout->engines) &&
           (request->has_format ? bits_of(scheme) > bits_of(own) &&
                                      is_integer == fp8_format_is_integer(own->element)
                                : !is_integer || request->engines);
}

static bool try_candidates(Sizer *self) {
    const Fp8Recipe own = fp8_recipe_in(self->target->layout, &self->target->recipe, self->layers);
    bool ok = try_candidate(self, (Fp8Override){own.scheme, own.block});
    for (const Fp8RatedFormat *format = fp8_rated_formats; ok && format->name; format++) {
        const Fp8Scheme *scheme = fp8_scheme_named(format->name);
        if (is_candidate(self, scheme))
            ok = try_candidate(self, (Fp8Override){.scheme = scheme});
    }
    return ok && try_candidate(self, (Fp8Override){0});
}

typedef struct {
    uint64_t spent, file_bytes;
    Fp8Engines failing;
} Outcome;

// Only a whole plan knows the headers' sizes.
static bool try_spending(Outcome *outcome, Sizer *self, uint64_t spare_bytes) {
    const Fp8Planning *outer = self->planning;
    Fp8Arena scratch = {.error = outer->arena->error, .cancel = outer->arena->cancel};
    const Fp8Planning planning = {&scratch, outer->input, outer->request};
    Fp8Plan plan = {.layers = *self->layers};
    outcome->spent = fp8_allot(&self->allotment, spare_bytes);
    for (size_t i = 0; i < self->layers->count; i++)
        self->by_set[i] =
            &self->candidates[self->allotment.items[self->item_of[self->set_of[i]]].chosen];
    const bool ok = fp8_plan_for_target(&plan, &planning, self->target) &&
                    find_failing(&outcome->failing, &planning, &plan);
    outcome->file_bytes = fp8_weight_file_bytes(&plan);
    fp8_arena_free(&scratch);
    return ok;
}

// Comes to the smallest if none fits.
static bool fit(Outcome *outcome, Sizer *self) {
    const uint64_t limit = self->planning->request->target_bytes;
    if (!fp8_allotment_rank(&self->allotment, self->planning->arena) ||
        !try_spending(outcome, self, 0))
        return false;
    const uint64_t least = outcome->file_bytes;
    if (least > limit)
        return true;
    // Headers are only estimated, so it starts a little over. Each round then gives back the
    // excess, and twice as much as the one before if that was more.
    uint64_t spare = limit - least + self->layers->count * 4 * ENTRY_BYTES;
    for (uint64_t cut = 0; try_spending(outcome, self, spare);) {
        if (outcome->file_bytes <= limit)
            return true;
        cut = fp8_max(2 * cut, outcome->file_bytes - limit);
        spare = outcome->spent - fp8_min(cut, outcome->spent);
    }
    return false;
}

// Engines can fail on a mix of what they load alone: where only some layers are wide, or where the
// experts differ by layer. The first of these that they load is taken.
typedef struct {
    bool no_wide_experts, no_wide_layers, experts_alike;
    bool all_alike;
    const Fp8Override *sole; // the one candidate that may quantize; NULL for all
} Restriction;

static const Restriction restrictions[] = {
    {.no_wide_experts = false},
    {.no_wide_experts = true},
    {.no_wide_experts = true, .no_wide_layers = true},
    {.no_wide_experts = true, .experts_alike = true},
    {.no_wide_experts = true, .no_wide_layers = true, .experts_alike = true}};

static void list_items(Sizer *self, Restriction restriction) {
    Fp8Allotment *allotment = &self->allotment;
    size_t shared = SIZE_MAX; // the item of those that are to be alike
    allotment->count = 0;
    allotment->offer_count = self->count;
    for (size_t i = 0; i < self->layers->count; i++)
        if (self->layers->items[i].uniform_set == i) {
            const size_t set = self->set_of[i];
            const bool is_expert = fp8_experts_length(self->layers->items[i].weight->name) ||
                                   self->layers->items[i].is_expert;
            const bool shares = restriction.all_alike || (is_expert && restriction.experts_alike);
            const bool joins = shares && shared != SIZE_MAX;
            Fp8Item *item =
                &allotment->items[self->item_of[set] = joins ? shared : allotment->count++];
            if (!joins)
                *item = (Fp8Item){0};
            if (shares)
                shared = self->item_of[set];
            for (size_t k = 0; k < self->count; k++) {
                item->offers[k].bytes += self->sets[set].offers[k].bytes;
                item->offers[k].damage += self->sets[set].offers[k].damage;
                item->offers[k].is_ruled_out =
                    restriction.sole && restriction.sole != &self->candidates[k];
            }
            item->offers[self->count - 1].is_ruled_out =
                is_expert ? restriction.no_wide_experts : restriction.no_wide_layers;
        }
}

static bool fit_within(Outcome *outcome, Sizer *self, Restriction restriction) {
    list_items(self, restriction);
    return fit(outcome, self);
}

static bool fails(const Sizer *self, const Outcome *outcome) {
    return outcome->failing & ~self->failing;
}

// The last resort, since each candidate loads alone: the best one that fits, with wide layers in
// the room that it leaves if those load too.
static bool fit_one_recipe(Outcome *outcome, Sizer *self) {
    const Restriction uniform = {
        .no_wide_experts = true, .no_wide_layers = true, .all_alike = true};
    if (!fit_within(outcome, self, uniform))
        return false;
    const Restriction sole = {.no_wide_experts = true,
                              .sole = &self->candidates[self->allotment.items[0].chosen]};
    return fit_within(outcome, self, sole) &&
           (!fails(self, outcome) || fit_within(outcome, self, uniform));
}

static bool start(Sizer *self) {
    Fp8Arena *arena = self->planning->arena;
    const size_t count = self->layers->count;
    if (!(self->by_set = FP8_NEW(arena, const Fp8Override *, count)) ||
        !(self->candidates = FP8_NEW(arena, Fp8Override, FP8_MOST_OFFERS)) ||
        !(self->set_of = FP8_NEW(arena, size_t, count)) ||
        !(self->sensitivities = fp8_sensitivities(self->planning, self->layers)))
        return false;
    for (size_t i = 0; i < count; i++) {
        const size_t first = self->layers->items[i].uniform_set;
        self->set_of[i] = first == i ? self->set_count++ : self->set_of[first];
    }
    self->target->by_set = self->by_set;
    return (self->sets = FP8_NEW(arena, Fp8Item, self->set_count)) &&
           (self->item_of = FP8_NEW(arena, size_t, self->set_count)) &&
           (self->allotment.items = FP8_NEW(arena, Fp8Item, self->set_count));
}

bool fp8_fit_target(Fp8Target *target, const Fp8Planning *planning, const Fp8Descriptions *layers) {
    Sizer self = {.planning = planning, .layers = layers, .target = target};
    Fp8Error *error = planning->arena->error;
    Outcome outcome = {0};
    if (!start(&self) || !try_candidates(&self))
        return false;
    for (size_t i = 0; i < FP8_COUNT(restrictions) && (!i || fails(&self, &outcome)); i++)
        if (!fit_within(&outcome, &self, restrictions[i]))
            return false;
    if (fails(&self, &outcome) && !fit_one_recipe(&outcome, &self))
        return false;
    return outcome.file_bytes <= planning->request->target_bytes ||
           FP8_FAIL_USAGE(error,
                          "its weight files cannot fit %" PRIu64 " bytes; the smallest possible "
                          "with these options is --target-size %" PRIu64 " (%s)",
                          planning->request->target_bytes, outcome.file_bytes,
                          fp8_size_label(outcome.file_bytes).text) ||
           FP8_LOCATE(error, planning->input->model.path, NULL);
}
