#include "base/checked.h"
#include "report/calibration.h"
#include "report/display.h"
#include "report/mix.h"

enum { WIDEST_NAME = 72 };

static int name_width(const Fp8Report *report) {
    size_t width = strlen("tensor");
    for (size_t i = 0; i < report->rows.count; i++)
        width = fp8_max(width, strlen(report->rows.items[i]->name));
    return (int)fp8_min(width, WIDEST_NAME);
}

static void add_padded(Fp8Text *text, const char *string, int width) {
    const size_t start = text->size;
    fp8_text_add_printable(text, string);
    fp8_text_print(text, "%*s  ", (int)((size_t)width - fp8_min(text->size - start, (size_t)width)),
                   "");
}

static void add_row_start(Fp8Text *text, const Fp8Row *row, int width) {
    if (!row) {
        fp8_text_print(text, "%-*s  %-8s  %-18s  %9s  ", width, "tensor", "type", "shape", "size");
        return;
    }
    add_padded(text, row->name, width);
    fp8_text_print(text, "%-8s  %-18s  %9s  ", row->dtype->name, fp8_shape_label(row->shape).text,
                   fp8_size_label(row->bytes_in).text);
}

static void display_listing(Fp8Text *text, const Fp8Report *report) {
    const int width = name_width(report);
    add_row_start(text, NULL, width);
    fp8_text_add(text, "layout\n");
    double elements = 0;
    for (size_t i = 0; i < report->rows.count; i++) {
        const Fp8Row *row = report->rows.items[i];
        elements += (double)fp8_shape_elements(row->shape);
        add_row_start(text, row, width);
        fp8_text_add_printable(text, row->layout ? row->layout : "-");
        if (row->scheme)
            fp8_text_print(text, ", %s", row->scheme->name);
        fp8_text_print(text, "%s%s\n", row->scale ? ", a scale per " : "",
                       row->scale ? row->scale : "");
    }
    const Fp8InputReport *input = report->inputs.items[0];
    fp8_text_print(text, "%zu tensors, %.0f elements, %s, in %zu %s file%s\n", report->rows.count,
                   elements, fp8_size_label(fp8_report_totals(report).bytes_in).text, input->shards,
                   input->is_pickled                       ? "PyTorch"
                   : fp8_equal(input->container, "folder") ? "safetensors"
                                                           : input->container,
                   input->shards == 1 ? "" : "s");
}

static void display_actions(Fp8Text *text, const Fp8Report *report) {
    const int width = name_width(report);
    add_row_start(text, NULL, width);
    fp8_text_print(text, "%9s  action\n", "becomes");
    for (size_t i = 0; i < report->rows.count; i++) {
        const Fp8Row *row = report->rows.items[i];
        add_row_start(text, row, width);
        fp8_text_print(text, "%9s  %s", fp8_size_label(row->bytes_out).text,
                       fp8_action_name(row->action));
        if (report->mix && row->scheme_out)
            fp8_text_print(text, " (%s)", fp8_row_recipe_label(row).text);
        fp8_text_print(text, "%s%s\n", row->reason ? ": " : "", row->reason ? row->reason : "");
    }
}

static void display_plan(Fp8Text *text, const Fp8Report *report) {
    (report->target_bytes ? fp8_display_mix : display_actions)(text, report);
    for (size_t i = 0; i < report->left_out.count; i++)
        fp8_display_finding(text, "Would leave out ", report->left_out.items[i].key, "",
                            report->left_out.items[i].value);
    for (size_t i = 0; i < report->inputs.count; i++)
        if (report->inputs.items[i]->outcome == FP8_OUTCOME_OK)
            fp8_display_finding(text, "Would write ", "", "", report->inputs.items[i]->output);
    const Fp8Totals totals = fp8_report_totals(report);
    fp8_text_print(text, "  %s -> %s", fp8_size_label(totals.bytes_in).text,
                   fp8_size_label(totals.bytes_out).text);
    fp8_display_recipes(text, report, "");
    if (report->command == FP8_QUANTIZE)
        fp8_display_wide_share(text, report);
    fp8_display_adapters(text, report);
    fp8_display_target_size(text, report);
    fp8_display_calibration(text, report);
    fp8_display_engines(text, report);
}

static void display_measurements(Fp8Text *text, const Fp8Report *report) {
    const uint64_t bytes_in = fp8_report_totals(report).bytes_in;
    fp8_text_print(text, "%-24s  %-18s  %9s  %8s  %11s  %12s\n", "format", "layout", "size",
                   "of input", "relative L2", "worst tensor");
    for (size_t i = 0; i < report->measurements.count; i++) {
        const Fp8Measurement *row = &report->measurements.items[i];
        fp8_text_print(text, "%-24s  %-18s  %9s  %7.1f%%  %11.4g  %12.4g\n",
                       !i && report->mix ? "this mix" : fp8_recipe_label(&row->recipe).text,
                       row->recipe.layout, fp8_size_label(row->bytes_out).text,
                       100 * (double)row->bytes_out / (double)fp8_max(bytes_in, 1), row->rel_l2,
                       row->worst_rel_l2);
    }
}

static void add_figures(Fp8Text *text, const Fp8Stats *stats, bool has_output_error,
                        double output_error) {
    fp8_text_print(text, "%11.4g  %8.2f  %13.4g%s\n", fp8_relative_error(stats), fp8_snr_db(stats),
                   stats->max_error,
                   has_output_error ? fp8_label("  %12.4g", output_error).text : "");
}

static void display_comparison(Fp8Text *text, const Fp8Report *report) {
    const int width = name_width(report);
    fp8_text_print(text, "%-*s  %11s  %8s  %13s%s\n", width, "tensor", "relative L2", "SNR, dB",
                   "largest error", report->calibration ? "  output error" : "");
    for (size_t i = 0; i < report->rows.count; i++) {
        const Fp8Row *row = report->rows.items[i];
        add_padded(text, row->name, width);
        if (row->measured)
            add_figures(text, &row->stats, fp8_row_has_output_error(row),
                        fp8_row_output_error(row));
        else
            fp8_text_print(text, "%s: %s\n", fp8_action_name(row->action), row->reason);
    }
    const Fp8Totals totals = fp8_report_totals(report);
    add_padded(text, "total", width);
    const Fp8CalibrationTotals calibrated = fp8_calibration_totals(report);
    add_figures(text, &totals.stats, calibrated.estimated, calibrated.output_error);
}

static void display_outcomes(Fp8Text *text, const Fp8Report *report) {
    fp8_display_findings(text, &report->errors, "", SIZE_MAX);
    for (size_t i = 0; i < report->inputs.count; i++) {
        const Fp8InputReport *input = report->inputs.items[i];
        fp8_display_finding(text, "", input->input, "",
                            input->outcome == FP8_OUTCOME_OK ? "ok" : "not sound");
    }
    fp8_display_engines(text, report);
    size_t quantized = 0;
    for (size_t i = 0; i < report->rows.count; i++)
        quantized += report->rows.items[i]->layout != NULL;
    fp8_text_print(text, "%zu tensors checked, %zu of them quantized, %s\n", report->rows.count,
                   quantized, fp8_size_label(fp8_report_totals(report).bytes_in).text);
}

void fp8_display_result(Fp8Text *text, const Fp8Report *report) {
    const Fp8Command command = report->command;
    if (command == FP8_INSPECT)
        display_listing(text, report);
    else if (command == FP8_VERIFY)
        display_outcomes(text, report);
    else if (command == FP8_COMPARE)
        display_comparison(text, report);
    else if (report->measurements.count)
        display_measurements(text, report);
    else if (report->dry_run)
        display_plan(text, report);
}
