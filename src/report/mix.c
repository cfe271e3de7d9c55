#include "report/mix.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/checked.h"
#include "plan/damage.h"
#include "plan/outline.h"
#include "report/breakdown.h"
#include "report/display.h"

enum { SHARES_SHOWN = 6, RUNS_SHOWN = 4, WIDEST_KIND = 60 };

typedef struct {
    const Fp8Recipe *recipe; // NULL for those that are not shown
    double elements;
} Share;

// As in "62% nvfp4 + 38% e4m3 per row"; empty if the quantized weights are all alike. `usual`
// gets the recipe of most elements, if there is any.
static Fp8Label spell_shares(Fp8Recipe *usual, const Fp8Decisions *decisions) {
    Share shares[SHARES_SHOWN + 1] = {{0}};
    double total = 0;
    for (const Fp8Decision *at = decisions->items; at < decisions->items + decisions->count; at++) {
        if (!at->recipe->scheme)
            continue;
        size_t k = 0;
        while (k < SHARES_SHOWN && shares[k].recipe &&
               !fp8_recipes_alike(shares[k].recipe, at->recipe))
            k++;
        shares[k].recipe = k < SHARES_SHOWN ? at->recipe : NULL;
        shares[k].elements += (double)fp8_shape_elements(at->shape);
        total += (double)fp8_shape_elements(at->shape);
    }
    const Share *largest = shares;
    for (size_t k = 1; k < SHARES_SHOWN; k++)
        largest = shares[k].elements > largest->elements ? &shares[k] : largest;
    if (largest->recipe)
        *usual = *largest->recipe;
    Fp8Label text = {""};
    for (size_t k = 0; shares[1].recipe && k <= SHARES_SHOWN && shares[k].elements > 0; k++)
        text =
            fp8_label("%s%s%.3g%% %s", text.text, k ? " + " : "", 100 * shares[k].elements / total,
                      shares[k].recipe ? fp8_recipe_label(shares[k].recipe).text : "others");
    return text;
}

bool fp8_report_add_mix(Fp8Report *report, Fp8InputReport *entry, const Fp8Plan *plan,
                        const Fp8Request *request) {
    if ((report->target_bytes = request->target_bytes)) {
        entry->weight_file_bytes = fp8_weight_file_bytes(plan);
        entry->has_sensitivities = fp8_has_sensitivities(request->calibration, &plan->layers);
    }
    Fp8Recipe usual = entry->recipe;
    const Fp8Label shares = spell_shares(&usual, &plan->choices.decisions);
    if (fp8_request_mixes(request))
        report->recipe = entry->recipe = usual;
    report->mix = entry->mix = *shares.text ? fp8_arena_string(report->arena, shares.text) : NULL;
    return entry->mix || !*shares.text;
}

// The weights of one kind that have one recipe.
typedef struct {
    const char *recipe;
    FP8_LIST(uint64_t) layers;
} Cell;

typedef struct {
    const char *name;
    FP8_LIST(Cell) cells;
    uint64_t bytes;
} Kind;

typedef FP8_LIST(Kind *) Kinds;

static bool add_to_kind(Kind *kind, Fp8Arena *arena, const Fp8Row *row) {
    const Fp8Label recipe = fp8_row_recipe_label(row);
    size_t k = 0;
    while (k < kind->cells.count && !fp8_equal(kind->cells.items[k].recipe, recipe.text))
        k++;
    if (k == kind->cells.count &&
        !(FP8_APPEND(arena, kind->cells, (Cell){.recipe = fp8_arena_string(arena, recipe.text)}) &&
          kind->cells.items[k].recipe))
        return false;
    uint64_t layer;
    kind->bytes += row->bytes_out;
    return !fp8_layer_of(&layer, row->name) ||
           FP8_APPEND(arena, kind->cells.items[k].layers, layer);
}

static bool sort_by_kind(Kinds *kinds, Fp8Arena *arena, const Fp8Report *report) {
    Fp8Names by_name = {0};
    for (size_t i = 0; i < report->rows.count; i++) {
        const Fp8Row *row = report->rows.items[i];
        if (row->shape->rank < 2 || row->action == FP8_DROPPED)
            continue;
        const char *name = fp8_kind_of(arena, row->name);
        Kind *kind = name ? fp8_names_get(&by_name, name) : NULL;
        if (!kind &&
            !(name && (kind = FP8_NEW(arena, Kind, 1)) &&
              fp8_names_put(&by_name, arena, name, kind) && FP8_APPEND(arena, *kinds, kind)))
            return false;
        kind->name = name;
        if (!add_to_kind(kind, arena, row))
            return false;
    }
    return true;
}

static int ascending(const void *a, const void *b) {
    const uint64_t x = *(const uint64_t *)a;
    const uint64_t y = *(const uint64_t *)b;
    return (x > y) - (x < y);
}

// As in " in 0-2,29", or their count where that would be long.
static void add_layers(Fp8Text *text, const Cell *cell) {
    uint64_t *layers = cell->layers.items;
    if (!cell->layers.count)
        return;
    qsort(layers, cell->layers.count, sizeof *layers, ascending);
    Fp8Label list = {""};
    uint64_t count = 0;
    size_t runs = 0;
    for (size_t first = 0, last = 0; first < cell->layers.count; first = ++last) {
        while (last + 1 < cell->layers.count && layers[last + 1] - layers[last] <= 1)
            last++;
        count += layers[last] - layers[first] + 1;
        list = fp8_label("%s%s%" PRIu64, list.text, runs++ ? "," : "", layers[first]);
        if (layers[last] != layers[first])
            list = fp8_label("%s-%" PRIu64, list.text, layers[last]);
    }
    if (runs > RUNS_SHOWN)
        fp8_text_print(text, " in %" PRIu64 " layers", count);
    else
        fp8_text_print(text, " in layer%s %s", count > 1 ? "s" : "", list.text);
}

void fp8_display_mix(Fp8Text *text, const Fp8Report *report) {
    Fp8Error error;
    Fp8Arena scratch = {.error = &error};
    Kinds kinds = {0};
    const bool ok = sort_by_kind(&kinds, &scratch, report);
    size_t width = strlen("kind of layer");
    for (size_t i = 0; ok && i < kinds.count; i++)
        width = fp8_min(fp8_max(width, strlen(kinds.items[i]->name)), WIDEST_KIND);
    fp8_text_print(text, "%-*s  %9s  recipe\n", (int)width, "kind of layer", "becomes");
    for (size_t i = 0; ok && i < kinds.count; i++) {
        const Kind *kind = kinds.items[i];
        fp8_text_add_printable(text, kind->name);
        fp8_text_print(text, "%*s  %9s  ", (int)(width - fp8_min(strlen(kind->name), width)), "",
                       fp8_size_label(kind->bytes).text);
        for (size_t k = 0; k < kind->cells.count; k++) {
            fp8_text_print(text, "%s%s", k ? "; " : "", kind->cells.items[k].recipe);
            if (kind->cells.count > 1)
                add_layers(text, &kind->cells.items[k]);
        }
        fp8_text_add(text, "\n");
    }
    text->failed |= !ok;
    fp8_arena_free(&scratch);
}

void fp8_display_target_size(Fp8Text *text, const Fp8Report *report) {
    for (size_t i = 0; report->target_bytes && i < report->inputs.count; i++) {
        const Fp8InputReport *input = report->inputs.items[i];
        if (input->outcome == FP8_OUTCOME_OK)
            fp8_display_finding(
                text, "  ", report->inputs.count > 1 ? input->output : "", "",
                fp8_label("the weight files take %" PRIu64 " of %" PRIu64 " bytes; chosen by %s",
                          input->weight_file_bytes, report->target_bytes,
                          input->has_sensitivities ? "each layer's measured sensitivity"
                                                   : "kind, depth and size of layer alone, with no "
                                                     "figures from fp8conv-calibrate")
                    .text);
    }
}
