// One page without scripts or links. Every list on it is cut short, so its size does not grow with
// the model; the JSON report has the rest.
#include <inttypes.h>

#include "base/checked.h"
#include "report/breakdown.h"
#include "report/calibration.h"

enum {
    MOST_LAYERS = 128,
    MOST_KINDS = 24,
    MOST_TENSORS = 25,
    MOST_REMARKS = 6,
    LONGEST_TEXT = 600
};

static const char head[] =
    "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src "
    "'unsafe-inline'\">\n"
    "<title>fp8conv report</title>\n<style>\n"
    ":root{color-scheme:light dark;--bar:#3b76b5;--mark:#d9730d;--faint:#8884}\n"
    "body{font:15px/1.45 system-ui,sans-serif;max-width:62rem;margin:2rem auto;padding:0 1rem}\n"
    "h1{font-size:1.5rem;margin-bottom:.2rem}h2{font-size:1.1rem;margin:2rem 0 .4rem}\n"
    "p,li,td:first-child{overflow-wrap:anywhere}p{margin:.3rem "
    "0}.note{opacity:.7}.bad{color:#d33}\n"
    "dl{display:flex;flex-wrap:wrap;gap:.6rem;margin:1rem 0}dt{opacity:.7;font-size:.85rem}\n"
    "dl div{border:1px solid var(--faint);border-radius:6px;padding:.5rem "
    ".8rem}dd{margin:0;font-size:1.2rem}\n"
    "table{border-collapse:collapse;width:100%;font-variant-numeric:tabular-nums}\n"
    "th,td{padding:.2rem .5rem;border-bottom:1px solid var(--faint);text-align:right}\n"
    "td+td{white-space:nowrap}th:first-child,td:first-child{text-align:left}\n"
    "table{display:block;overflow-x:auto}td:first-child{width:100%;min-width:12rem}\n"
    "td svg{width:12rem;height:.8rem}rect{fill:var(--bar)}circle{fill:var(--mark)}\n"
    "line{stroke:var(--faint)}text{fill:currentColor;font-size:12px}\n"
    "</style></head><body>\n";

static void add_escaped(Fp8Text *page, const char *string) {
    Fp8Text printable = {0};
    fp8_text_add_printable(&printable, string);
    const char *start = fp8_text_string(&printable);
    const char *at = start;
    for (; *at && at - start < LONGEST_TEXT; at += fp8_utf8_length(at))
        if (strchr("<>&\"'", *at))
            fp8_text_print(page, "&#%d;", *at);
        else
            fp8_text_append(page, at, fp8_utf8_length(at));
    fp8_text_add(page, *at ? "&hellip;" : "");
    page->failed |= printable.failed;
    fp8_text_free(&printable);
}

static void add_bar_cell(Fp8Text *page, double value, double largest) {
    const double share = !isfinite(value) ? 1 : largest > 0 ? value / largest : 0;
    fp8_text_print(
        page, "<td><svg role=\"presentation\"><rect width=\"%.1f%%\" height=\"100%%\"/></svg></td>",
        100 * share);
}

static double larger_finite(double largest, double value) {
    return isfinite(value) ? fmax(largest, value) : largest;
}

static void add_tile(Fp8Text *page, const char *title, Fp8Label value) {
    fp8_text_print(page, "<div><dt>%s</dt><dd>%s</dd></div>", title, value.text);
}

static void add_totals(Fp8Text *page, const Fp8Report *report, const Fp8Totals *totals) {
    fp8_text_print(page, "<h1>fp8conv %s: <span%s>%s</span></h1>\n<p>", report->command_name,
                   report->outcome == FP8_OUTCOME_OK ? "" : " class=\"bad\"",
                   report->outcome == FP8_OUTCOME_OVER_BUDGET ? "over budget"
                                                              : fp8_outcome_name(report->outcome));
    const bool differ = fp8_report_recipes_differ(report);
    for (size_t i = 0; i < fp8_min(report->inputs.count, 3); i++) {
        const Fp8InputReport *input = report->inputs.items[i];
        fp8_text_add(page, i ? "<br>" : "");
        add_escaped(page, input->input);
        fp8_text_add(page, input->output ? " &rarr; " : "");
        add_escaped(page, input->output ? input->output : "");
        fp8_text_add(page, input->output && (report->dry_run || input->outcome != FP8_OUTCOME_OK)
                               ? " (not written)"
                               : "");
        if (differ && input->is_planned)
            fp8_text_print(page, " (%s)", fp8_report_recipe_label(&input->recipe, input->mix).text);
    }
    if (report->inputs.count > 3)
        fp8_text_print(page, "<br>and %zu more", report->inputs.count - 3);
    if (!differ && report->recipe.layout && report->recipe.block.rows)
        fp8_text_print(page, "</p><p>%s, layout %s%s",
                       report->mix ? report->mix : fp8_recipe_label(&report->recipe).text,
                       report->recipe.layout,
                       report->calibration     ? ", calibrated"
                       : report->recipe.search ? ", searched scales"
                                               : "");
    fp8_text_add(page, "</p>\n<h2>Totals</h2><dl>");
    add_tile(page, "Input", fp8_size_label(totals->bytes_in));
    add_tile(page, "Output", fp8_size_label(totals->bytes_out));
    if (report->recipe.layout)
        add_tile(page, "Left wide", fp8_size_label(totals->bytes_left_wide));
    add_tile(page, "Tensors measured",
             fp8_label("%zu of %zu", totals->measured, report->rows.count));
    add_tile(page, "Relative L2 error", fp8_label("%.4g", fp8_relative_error(&totals->stats)));
    add_tile(page, "SNR", fp8_label("%.1f dB", fp8_snr_db(&totals->stats)));
    add_tile(page, "Largest error", fp8_label("%.3g", totals->stats.max_error));
    add_tile(page, "Time", fp8_label("%.2f s", report->seconds));
    fp8_text_add(page, "</dl>\n");
}

static void add_engines(Fp8Text *page, const Fp8Report *report) {
    size_t shown = 0;
    for (size_t i = 0; i < report->inputs.count && shown < MOST_REMARKS; i++) {
        const Fp8InputReport *input = report->inputs.items[i];
        if (!input->engines.count)
            continue;
        Fp8Text line = {0};
        fp8_text_print(&line, "%s: ", input->output ? input->output : input->input);
        fp8_report_spell_engines(&line, input);
        for (size_t k = 0; k < input->advice.count; k++)
            fp8_text_print(&line, "; %s", input->advice.items[k]);
        fp8_text_add(page, shown++ ? "<p>" : "<h2>Engines</h2><p>");
        add_escaped(page, fp8_text_string(&line));
        fp8_text_add(page, "</p>\n");
        page->failed |= line.failed;
        fp8_text_free(&line);
    }
}

static void add_remarks(Fp8Text *page, const char *title, const Fp8Findings *findings) {
    if (!findings->count)
        return;
    fp8_text_print(page, "<h2>%s</h2><ul>", title);
    for (size_t i = 0; i < fp8_min(findings->count, MOST_REMARKS); i++) {
        const Fp8Finding *finding = &findings->items[i];
        Fp8Text line = {0};
        fp8_finding_spell(&line, finding->file, finding->tensor, finding->message);
        fp8_text_add(page, "<li>");
        add_escaped(page, fp8_text_string(&line));
        fp8_text_add(page, "</li>\n");
        page->failed |= line.failed;
        fp8_text_free(&line);
    }
    if (findings->count > MOST_REMARKS)
        fp8_text_print(page, "<li>and %zu more</li>", findings->count - MOST_REMARKS);
    fp8_text_add(page, "</ul>\n");
}

static double worst_in(const Fp8Group *group, bool of_outputs) {
    return of_outputs ? group->worst_output : group->worst;
}

static void add_layer_chart(Fp8Text *page, const Fp8Groups *layers, bool of_outputs) {
    const char *title = of_outputs ? "Estimated output error by layer" : "Error by layer";
    enum { LEFT = 70, WIDTH = 880, TOP = 12, HEIGHT = 200, GRID_LINES = 4, MOST_LABELS = 16 };
    double top = 0;
    for (size_t i = 0; i < layers->count; i++)
        top = larger_finite(top, worst_in(layers->items[i], of_outputs));
    fp8_text_print(page, "<h2>%s</h2>", title);
    if (top == 0) {
        fp8_text_add(page, "<p class=\"note\">No numbered layer has an error to show.</p>\n");
        return;
    }
    const double decade = pow(10, floor(log10(top / GRID_LINES)));
    top = GRID_LINES * decade * ceil(top / GRID_LINES / decade);
    fp8_text_print(page,
                   "<p class=\"note\">Relative L2 error. A bar is the layer as a whole, and a dot "
                   "its worst tensor.</p>"
                   "<svg viewBox=\"0 0 960 240\" role=\"img\" aria-label=\"%s\">\n",
                   title);
    for (int i = 0; i <= GRID_LINES; i++) {
        const int y = TOP + HEIGHT - HEIGHT * i / GRID_LINES;
        fp8_text_print(page,
                       "<line x1=\"%d\" x2=\"%d\" y1=\"%d\" y2=\"%d\"/><text x=\"%d\" y=\"%d\" "
                       "text-anchor=\"end\">%.3g</text>\n",
                       LEFT, LEFT + WIDTH, y, y, LEFT - 6, y + 4, top * i / GRID_LINES);
    }
    const double step = fmin((double)WIDTH / (double)layers->count, 80);
    for (size_t i = 0; i < layers->count; i++) {
        const Fp8Group *layer = layers->items[i];
        const double middle = LEFT + step * ((double)i + 0.5);
        const double error =
            of_outputs ? fp8_group_output_error(layer) : fp8_relative_error(&layer->stats);
        const double worst = worst_in(layer, of_outputs);
        const double height = HEIGHT * fmin(error / top, 1);
        const Fp8Label span = layer->last_layer > layer->first_layer
                                  ? fp8_label(" to %" PRIu64, layer->last_layer)
                                  : (Fp8Label){""};
        if (layer->tensors)
            fp8_text_print(page,
                           "<g><title>layer %" PRIu64
                           "%s: %.4g, worst %.4g</title><rect x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" "
                           "height=\"%.1f\"/><circle cx=\"%.1f\" cy=\"%.1f\" r=\"3\"/></g>\n",
                           layer->first_layer, span.text, error, worst, middle - step * 0.4,
                           TOP + HEIGHT - height, step * 0.8, height, middle,
                           TOP + HEIGHT * (1 - fmin(worst / top, 1)));
        if (i % fp8_divide_up(layers->count, MOST_LABELS) == 0)
            fp8_text_print(page,
                           "<text x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">%" PRIu64 "</text>\n",
                           middle, TOP + HEIGHT + 18, layer->first_layer);
    }
    fp8_text_add(page, "</svg>\n");
}

static void start_row(Fp8Text *page, const char *name) {
    fp8_text_add(page, "<tr><td>");
    add_escaped(page, name);
    fp8_text_add(page, "</td>");
}

static void add_kind_chart(Fp8Text *page, const Fp8Groups *kinds) {
    double largest = 0;
    for (size_t i = 0; i < kinds->count; i++)
        largest = larger_finite(largest, fp8_relative_error(&kinds->items[i]->stats));
    fp8_text_add(
        page, "<h2>Error by kind of tensor</h2><table><tr><th>Kind</th><th>Tensors</th><th>Worst</"
              "th><th>Relative L2</th><th></th></tr>\n");
    for (size_t i = 0; i < fp8_min(kinds->count, MOST_KINDS); i++) {
        const Fp8Group *kind = kinds->items[i];
        start_row(page, kind->label);
        fp8_text_print(page, "<td>%zu</td><td>%.4g</td><td>%.4g</td>", kind->tensors, kind->worst,
                       fp8_relative_error(&kind->stats));
        add_bar_cell(page, fp8_relative_error(&kind->stats), largest);
        fp8_text_add(page, "</tr>\n");
    }
    fp8_text_add(page, "</table>\n");
    if (kinds->count > MOST_KINDS)
        fp8_text_print(page, "<p class=\"note\">%zu more kinds have less error.</p>\n",
                       kinds->count - MOST_KINDS);
}

static void add_tensors(Fp8Text *page, const Fp8Report *report, size_t most,
                        double (*badness)(const Fp8Row *)) {
    const Fp8Row *rows[MOST_TENSORS];
    const size_t count = fp8_report_worst(rows, most, report, badness);
    if (count)
        fp8_text_add(page, "<table><tr><th>Tensor</th><th>Shape</th><th>Relative "
                           "L2</th><th>Largest error</th><th>Saturated</th>"
                           "<th>Underflowed</th></tr>\n");
    for (size_t i = 0; i < count; i++) {
        const Fp8Stats *stats = &rows[i]->stats;
        start_row(page, rows[i]->name);
        fp8_text_print(page,
                       "<td>%s</td><td>%.4g</td><td>%.3g</td><td>%" PRIu64 "</td><td>%" PRIu64
                       "</td></tr>\n",
                       fp8_shape_label(rows[i]->shape).text, fp8_relative_error(stats),
                       stats->max_error, stats->saturated, stats->underflowed);
    }
    fp8_text_add(page, count ? "</table>\n" : "<p class=\"note\">None.</p>\n");
}

static void add_output_errors(Fp8Text *page, const Fp8Report *report, const Fp8Groups *layers) {
    const Fp8Row *rows[MOST_TENSORS];
    const size_t count = fp8_report_worst(rows, MOST_TENSORS, report, fp8_row_output_error);
    if (!count)
        return;
    add_layer_chart(page, layers, true);
    fp8_text_add(page, "<h2>Worst outputs</h2><table><tr><th>Tensor</th><th>Weight "
                       "error</th><th>Output error</th><th></th></tr>\n");
    for (size_t i = 0; i < count; i++) {
        start_row(page, rows[i]->name);
        fp8_text_print(page, "<td>%.4g</td><td>%.4g</td>", fp8_row_error(rows[i]),
                       fp8_row_output_error(rows[i]));
        add_bar_cell(page, fp8_row_output_error(rows[i]), fp8_row_output_error(rows[0]));
        fp8_text_add(page, "</tr>\n");
    }
    fp8_text_add(page, "</table>\n");
}

static double share_lost(const Fp8Row *row) {
    return (double)(row->stats.saturated + row->stats.underflowed) /
           (double)fp8_max(fp8_shape_elements(row->shape), 1);
}

static void add_losses(Fp8Text *page, const Fp8Report *report, const Fp8Stats *stats) {
    fp8_text_add(page, "<h2>Saturation and underflow</h2><dl>");
    add_tile(page, "Saturated: beyond the maximum", fp8_label("%" PRIu64, stats->saturated));
    add_tile(page, "Underflowed: became zero", fp8_label("%" PRIu64, stats->underflowed));
    add_tile(page, "NaN or Inf in the input", fp8_label("%" PRIu64, stats->nonfinite));
    fp8_text_add(page,
                 "</dl><p class=\"note\">The tensors with the largest share of such values:</p>\n");
    add_tensors(page, report, 10, share_lost);
}

static void add_time(Fp8Text *page, const Fp8PoolSummary *device) {
    const Fp8StageSeconds *spent = &device->seconds;
    const char *const names[] = {"read", "copy in", "kernel", "copy out", "write"};
    const double seconds[] = {spent->read, spent->copy_in, spent->kernel, spent->copy_out,
                              spent->write};
    double total = 0;
    for (size_t i = 0; i < FP8_COUNT(seconds); i++)
        total += seconds[i];
    fp8_text_print(page,
                   "<h2>Where the time went</h2><p class=\"note\">Summed over %u threads, on %s ",
                   device->threads, device->used_gpu ? "cuda" : "cpu");
    add_escaped(page, fp8_label("(%s): %s.", device->name.text, device->reason.text).text);
    fp8_text_add(page, "</p><table><tr><th>Stage</th><th>Seconds</th><th></th></tr>\n");
    for (size_t i = 0; i < FP8_COUNT(seconds); i++) {
        start_row(page, names[i]);
        fp8_text_print(page, "<td>%.3f</td>", seconds[i]);
        add_bar_cell(page, seconds[i], total);
        fp8_text_add(page, "</tr>\n");
    }
    fp8_text_add(page, "</table>\n");
}

void fp8_report_write_html(Fp8Text *text, const Fp8Report *report) {
    Fp8Error error;
    Fp8Arena arena = {.error = &error};
    Fp8Groups layers = {0};
    Fp8Groups kinds = {0};
    const Fp8Totals totals = fp8_report_totals(report);
    if (fp8_breakdown_by_layer(&layers, &arena, report, MOST_LAYERS) &&
        fp8_breakdown_by_kind(&kinds, &arena, report)) {
        fp8_text_add(text, head);
        add_totals(text, report, &totals);
        add_engines(text, report);
        add_remarks(text, "Errors", &report->errors);
        add_remarks(text, "Warnings", &report->warnings);
        if (totals.measured) {
            add_output_errors(text, report, &layers);
            add_layer_chart(text, &layers, false);
            add_kind_chart(text, &kinds);
            fp8_text_add(text, "<h2>Worst tensors</h2>");
            add_tensors(text, report, MOST_TENSORS, fp8_row_error);
            add_losses(text, report, &totals.stats);
        }
        add_time(text, &report->device);
        fp8_text_add(text, "</body></html>\n");
    } else {
        text->failed = true;
    }
    fp8_arena_free(&arena);
}
