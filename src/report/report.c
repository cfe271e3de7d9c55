#include "report/report.h"

#include <stdlib.h>

// Keeps NULL, and clears `*ok` if memory ran out.
static const char *copy_of(Fp8Report *report, const char *text, bool *ok) {
    const char *copy = text ? fp8_arena_constant(report->arena, text, strlen(text) + 1) : NULL;
    *ok &= copy || !text;
    return copy;
}

Fp8InputReport *fp8_report_add_input(Fp8Report *report, const char *path) {
    Fp8InputReport *entry = FP8_NEW(report->arena, Fp8InputReport, 1);
    if (!entry)
        return NULL;
    *entry = (Fp8InputReport){.input = path, .outcome = FP8_OUTCOME_FAILED};
    return FP8_APPEND(report->arena, report->inputs, entry) ? entry : NULL;
}

static bool add_layout(Fp8Report *report, Fp8Strings *layouts, const char *layout) {
    for (size_t i = 0; i < layouts->count; i++)
        if (fp8_equal(layouts->items[i], layout))
            return true;
    bool ok = true;
    layout = copy_of(report, layout, &ok);
    return ok && FP8_APPEND(report->arena, *layouts, layout);
}

bool fp8_report_add_left_out(Fp8Report *report, const Fp8Pairs *files) {
    bool ok = true;
    for (size_t i = 0; ok && i < files->count; i++) {
        const Fp8Pair pair = {copy_of(report, files->items[i].key, &ok), files->items[i].value};
        ok = ok && FP8_APPEND(report->arena, report->left_out, pair);
    }
    return ok;
}

bool fp8_report_fill_input(Fp8Report *report, Fp8InputReport *entry, const Fp8Input *input) {
    const Fp8Model *model = &input->model;
    const Fp8File *file = fp8_input_file(input);
    entry->container = !file ? "folder" : file->container ? file->container->name : NULL;
    bool ok = true;
    for (size_t i = 0; i < model->checkpoints.count; i++) {
        const Fp8Weights *weights = &input->contents[i].weights;
        const Fp8Checkpoint *checkpoint = model->checkpoints.items[i];
        entry->shards += checkpoint->files.count;
        entry->is_pickled |=
            checkpoint->files.count && checkpoint->files.items[0]->container == &fp8_pytorch;
        for (size_t k = 0; ok && k < weights->count; k++)
            ok = !weights->items[k]->layout ||
                 add_layout(report, &entry->layouts, weights->items[k]->layout);
    }
    return ok && fp8_report_add_left_out(report, &model->left_out);
}

// An endless stream's size is known only from what was done.
static void size_endless(Fp8Row *row, Fp8Shape *shape, const Fp8Task *task, uint64_t elements) {
    row->bytes_in = fp8_packed_bytes(task->operands[0].weight->codes.format, elements);
    row->bytes_out = task->transform.kind == FP8_TRANSFORM_COPY
                         ? row->bytes_in
                         : fp8_packed_bytes(row->dtype_out->format, elements);
    shape->dims[0] = row->bytes_in * 8 / row->dtype->bits;
}

static Fp8CalibrationUse calibration_use(const Fp8Report *report, const Fp8Decision *decision,
                                         const Fp8Tasks *tasks) {
    const bool rounds = decision->action == FP8_QUANTIZED || decision->action == FP8_REQUANTIZED;
    Fp8CalibrationUse least = FP8_WITH_FEEDBACK;
    for (size_t i = 0; i < tasks->count; i++) {
        const Fp8LayerStatistics *layer = tasks->items[i]->statistics;
        const Fp8CalibrationUse use = !layer                 ? FP8_NO_STATISTICS
                                      : layer->moments->span ? FP8_WITH_FEEDBACK
                                                             : FP8_WITH_MEAN_SQUARES;
        least = use < least ? use : least;
    }
    return report->calibration && tasks->count && (rounds || least > FP8_NO_STATISTICS)
               ? least
               : FP8_NOT_CALIBRATED;
}

bool fp8_report_add_rows(Fp8Report *report, const Fp8Plan *plan, const Fp8Results *results,
                         bool measured) {
    bool ok = FP8_RESERVE(report->arena, report->rows, plan->choices.decisions.count);
    for (size_t i = 0; ok && i < plan->choices.decisions.count; i++) {
        const Fp8Decision *decision = &plan->choices.decisions.items[i];
        const Fp8Product *product = &plan->products.items[i];
        const Fp8TaskResult result =
            results ? fp8_results_of(results, plan, i) : (Fp8TaskResult){0};
        const Fp8Weight *weight = decision->weight;
        const Fp8Action action = decision->action;
        if (result.skipped)
            continue;
        const bool has_blocks = weight->scales.tensor && !weight->obscured;
        Fp8Row *row = FP8_NEW(report->arena, Fp8Row, 1);
        if (!row)
            return false;
        *row = (Fp8Row){
            .name = fp8_arena_string(report->arena, decision->name),
            .file = copy_of(report, fp8_weight_path(weight), &ok),
            .reason = copy_of(report, fp8_reason_text(decision), &ok),
            .layout = copy_of(report, weight->layout, &ok),
            .scale = has_blocks ? copy_of(report, fp8_block_label(weight->stated_block).text, &ok)
                                : NULL,
            .scheme = fp8_scheme_fixing(weight->codes.format, weight->stated_block,
                                        weight->scales.format),
            .scheme_out = decision->recipe->scheme,
            .block_out = decision->recipe->block,
            .action = action,
            .dtype = fp8_weight_dtype(weight),
            .dtype_out = decision->recipe->scheme ? fp8_dtype_of(decision->recipe->scheme->element)
                                                  : decision->dtype,
            .bytes_in =
                decision->is_later_slice || action == FP8_EXTRA ? 0 : fp8_weight_bytes(weight),
            .bytes_out = product->bytes,
            .left_wide = decision->left_wide,
            .is_adapted = weight->delta,
            .measured = measured && ((action >= FP8_QUANTIZED && action <= FP8_SWIGLUED) ||
                                     action == FP8_COMPARED),
            .calibration = calibration_use(report, decision, &product->tasks),
            .stats = result.stats};
        Fp8Shape shape = *decision->shape;
        if (product->tasks.count && product->tasks.items[0]->endless)
            size_endless(row, &shape, product->tasks.items[0], result.elements);
        ok = ok && row->name && (row->shape = fp8_shape_keep(report->arena, &shape)) &&
             FP8_APPEND(report->arena, report->rows, row);
    }
    return ok;
}

bool fp8_report_add_findings(Fp8Report *report, const Fp8Findings *findings, Fp8Severity failing) {
    for (size_t i = 0; i < findings->count; i++) {
        const Fp8Finding *finding = &findings->items[i];
        if (!fp8_findings_add(finding->severity >= failing ? &report->errors : &report->warnings,
                              report->arena, finding->severity, finding->file, finding->tensor,
                              "%s", finding->message))
            return false;
    }
    return true;
}

static int worst_first(const void *a, const void *b) {
    const Fp8Row *x = *(const Fp8Row *const *)a;
    const Fp8Row *y = *(const Fp8Row *const *)b;
    return fp8_row_error(x) != fp8_row_error(y) ? (fp8_row_error(x) > fp8_row_error(y) ? -1 : 1)
                                                : strcmp(x->name, y->name);
}

bool fp8_report_check_budget(Fp8Report *report, size_t first, double limit, bool *over) {
    FP8_LIST(const Fp8Row *) offenders = {0};
    for (size_t i = first; i < report->rows.count; i++) {
        const Fp8Row *row = report->rows.items[i];
        if (row->measured && fp8_row_error(row) > limit &&
            !FP8_APPEND(report->arena, offenders, row))
            return false;
    }
    *over = offenders.count;
    if (offenders.count)
        qsort(offenders.items, offenders.count, sizeof(Fp8Row *), worst_first);
    for (size_t i = 0; i < offenders.count; i++) {
        const Fp8Row *row = offenders.items[i];
        if (!fp8_findings_add(&report->errors, report->arena, FP8_FAULT, row->file, row->name,
                              "its relative L2 error %.4g is above --max-error %g",
                              fp8_row_error(row), limit))
            return false;
    }
    return true;
}

Fp8Label fp8_row_recipe_label(const Fp8Row *row) {
    return row->scheme_out
               ? fp8_recipe_label(&(Fp8Recipe){.scheme = row->scheme_out, .block = row->block_out})
               : (Fp8Label){"wide"};
}

Fp8Label fp8_report_recipe_label(const Fp8Recipe *recipe, const char *mix) {
    return recipe->layout && recipe->block.rows
               ? fp8_label("%s%s%s, %s", mix ? mix : fp8_recipe_label(recipe).text,
                           recipe->has_input_scale ? ", static activations" : "",
                           recipe->has_cache_scales ? ", FP8 cache" : "", recipe->layout)
               : (Fp8Label){""};
}

bool fp8_report_recipes_differ(const Fp8Report *report) {
    const Fp8Label last = fp8_report_recipe_label(&report->recipe, report->mix);
    bool differ = false;
    for (size_t i = 0; i < report->inputs.count; i++)
        differ |= report->inputs.items[i]->is_planned &&
                  !fp8_equal(fp8_report_recipe_label(&report->inputs.items[i]->recipe,
                                                     report->inputs.items[i]->mix)
                                 .text,
                             last.text);
    return differ;
}

Fp8Totals fp8_report_totals(const Fp8Report *report) {
    Fp8Totals totals = {0};
    for (size_t i = 0; i < report->rows.count; i++) {
        const Fp8Row *row = report->rows.items[i];
        totals.bytes_in += row->bytes_in;
        totals.bytes_out += row->bytes_out;
        totals.bytes_left_wide += row->action == FP8_COPIED || row->left_wide ? row->bytes_in : 0;
        totals.counts[row->action]++;
        totals.measured += row->measured;
        if (row->measured)
            fp8_stats_merge(&totals.stats, &row->stats);
    }
    return totals;
}

double fp8_row_error(const Fp8Row *row) {
    return fp8_relative_error(&row->stats);
}

size_t fp8_report_worst(const Fp8Row **worst, size_t most, const Fp8Report *report,
                        double (*badness)(const Fp8Row *)) {
    size_t count = 0;
    for (size_t i = 0; i < report->rows.count; i++) {
        const Fp8Row *row = report->rows.items[i];
        const double error = row->measured ? badness(row) : 0;
        size_t place = count;
        while (place && error > badness(worst[place - 1]))
            place--;
        if (error == 0 || place == most)
            continue;
        count += count < most;
        memmove(worst + place + 1, worst + place, (count - place - 1) * sizeof(Fp8Row *));
        worst[place] = row;
    }
    return count;
}

void fp8_finding_spell(Fp8Text *text, const char *file, const char *tensor, const char *message) {
    if (*file)
        fp8_text_print(text, "%s: ", file);
    if (*tensor)
        fp8_text_print(text, "tensor %s: ", tensor);
    fp8_text_add(text, message);
}

const char *fp8_outcome_name(Fp8Outcome outcome) {
    return outcome == FP8_OUTCOME_OK            ? "ok"
           : outcome == FP8_OUTCOME_OVER_BUDGET ? "over_budget"
                                                : "failed";
}
