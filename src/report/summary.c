#include <inttypes.h>

#include "base/checked.h"
#include "report/calibration.h"
#include "report/display.h"
#include "report/mix.h"

enum { WORST_SHOWN = 3, LEFT_OUT_SHOWN = 5, MOST_REASONS = 32, REASONS_SHOWN = 4 };

void fp8_display_finding(Fp8Text *text, const char *prefix, const char *file, const char *tensor,
                         const char *message) {
    Fp8Text line = {0};
    fp8_finding_spell(&line, file, tensor, message);
    fp8_text_add(text, prefix);
    fp8_text_add_printable(text, fp8_text_string(&line));
    text->failed |= line.failed;
    fp8_text_add(text, "\n");
    fp8_text_free(&line);
}

void fp8_display_findings(Fp8Text *text, const Fp8Findings *findings, const char *prefix,
                          size_t most) {
    Fp8Error error;
    Fp8Arena scratch = {.error = &error};
    Fp8Findings kinds = {0};
    if (!fp8_findings_merge(&kinds, &scratch, findings, FP8_NOTE))
        kinds = *findings; // memory ran out, which may be the very thing to tell
    for (size_t i = 0; i < fp8_min(kinds.count, most); i++)
        fp8_display_finding(text, prefix, kinds.items[i].file, kinds.items[i].tensor,
                            kinds.items[i].message);
    if (kinds.count > most)
        fp8_text_print(text, "%s%zu more are in the report\n", prefix, kinds.count - most);
    fp8_arena_free(&scratch);
}

static double percent(uint64_t part, uint64_t whole) {
    return whole ? 100 * (double)part / (double)whole : 0;
}

void fp8_display_wide_share(Fp8Text *text, const Fp8Report *report) {
    struct {
        const char *reason;
        uint64_t bytes;
    } shares[MOST_REASONS + 1] = {{0}};
    for (size_t i = 0; i < report->rows.count; i++) {
        const Fp8Row *row = report->rows.items[i];
        if (!row->reason || (row->action != FP8_COPIED && !row->left_wide))
            continue;
        size_t k = 0;
        while (k < MOST_REASONS && shares[k].reason && !fp8_equal(shares[k].reason, row->reason))
            k++;
        shares[k].reason = row->reason;
        shares[k].bytes += row->bytes_in;
    }
    const Fp8Totals totals = fp8_report_totals(report);
    if (!totals.bytes_left_wide)
        return;
    fp8_text_print(
        text, "  %.1f%% of the bytes stay wide:", percent(totals.bytes_left_wide, totals.bytes_in));
    for (int shown = 0; shown < REASONS_SHOWN; shown++) {
        size_t largest = 0;
        for (size_t k = 1; k < MOST_REASONS; k++)
            largest = shares[k].bytes > shares[largest].bytes ? k : largest;
        const double share = percent(shares[largest].bytes, totals.bytes_in);
        if (shown && share < 0.05)
            break;
        fp8_text_print(text, "%s %s %.1f%%", shown ? "," : "",
                       shares[largest].reason ? shares[largest].reason : "other", share);
        shares[largest].bytes = 0;
    }
    fp8_text_add(text, "\n");
}

static void add_errors(Fp8Text *text, const Fp8Report *report, const Fp8Stats *stats) {
    const Fp8Row *worst[WORST_SHOWN];
    const size_t count = fp8_report_worst(worst, WORST_SHOWN, report, fp8_row_error);
    if (count)
        fp8_text_print(text,
                       "  relative L2 error %.3g (%.1f dB); %" PRIu64 " saturated, %" PRIu64
                       " underflowed, %" PRIu64 " not finite\n",
                       fp8_relative_error(stats), fp8_snr_db(stats), stats->saturated,
                       stats->underflowed, stats->nonfinite);
    for (size_t i = 0; i < count; i++) {
        fp8_text_print(text, "  %-6s %-9.3g ",
                       i ? "" : "worst:", fp8_relative_error(&worst[i]->stats));
        fp8_text_add_printable(text, worst[i]->name);
        fp8_text_add(text, "\n");
    }
}

void fp8_display_recipes(Fp8Text *text, const Fp8Report *report, const char *remark) {
    const bool differ = fp8_report_recipes_differ(report);
    if (!differ && report->recipe.layout)
        fp8_text_print(text, " (%s)", fp8_report_recipe_label(&report->recipe, report->mix).text);
    fp8_text_print(text, "%s\n", remark);
    for (size_t i = 0; differ && i < report->inputs.count; i++) {
        const Fp8InputReport *input = report->inputs.items[i];
        if (input->outcome == FP8_OUTCOME_OK)
            fp8_display_finding(text, "  ", input->output, "",
                                fp8_report_recipe_label(&input->recipe, input->mix).text);
    }
}

void fp8_display_engines(Fp8Text *text, const Fp8Report *report) {
    for (size_t i = 0; i < report->inputs.count; i++) {
        const Fp8InputReport *input = report->inputs.items[i];
        const char *name = report->inputs.count == 1 ? ""
                           : input->output           ? input->output
                                                     : input->input;
        if (!input->engines.count || input->outcome != FP8_OUTCOME_OK)
            continue;
        Fp8Text line = {0};
        fp8_report_spell_engines(&line, input);
        fp8_display_finding(text, "  ", name, "", fp8_text_string(&line));
        text->failed |= line.failed;
        fp8_text_free(&line);
        for (size_t k = 0; k < input->advice.count; k++)
            fp8_display_finding(text, "  ", name, "", input->advice.items[k]);
    }
}

void fp8_display_adapters(Fp8Text *text, const Fp8Report *report) {
    size_t count = 0;
    for (size_t i = 0; i < report->rows.count; i++)
        count += report->rows.items[i]->is_adapted;
    if (report->adapters.count)
        fp8_text_print(text, "  --lora changes %zu tensor%s\n", count, count == 1 ? "" : "s");
}

static void add_heading(Fp8Text *text, const Fp8Report *report) {
    size_t done = 0;
    for (size_t i = 0; i < report->inputs.count; i++)
        done += report->inputs.items[i]->outcome == FP8_OUTCOME_OK;
    const Fp8InputReport *first = report->inputs.items[0];
    if (report->inputs.count > 1) {
        fp8_text_print(text, "Wrote %zu of %zu outputs", done, report->inputs.count);
    } else {
        if (report->parts)
            fp8_text_print(text, "Converted part %" PRIu64 " of %" PRIu64 " for ", report->part,
                           report->parts);
        else
            fp8_text_add(text, "Wrote ");
        fp8_text_add_printable(text,
                               fp8_equal(first->output, "-") ? "standard output" : first->output);
    }
    const Fp8Label kept = fp8_label("; %zu finished shards were kept", first->shards_resumed);
    fp8_display_recipes(text, report,
                        report->inputs.count == 1 && first->shards_resumed ? kept.text : "");
}

void fp8_display_summary(Fp8Text *text, const Fp8Report *report) {
    const Fp8Totals totals = fp8_report_totals(report);
    add_heading(text, report);
    fp8_text_print(text, "  %s -> %s in %.2f s (%.2f GB/s) on %s (%s);",
                   fp8_size_label(totals.bytes_in).text, fp8_size_label(totals.bytes_out).text,
                   report->seconds, (double)totals.bytes_in / report->seconds / 1e9,
                   report->device.used_gpu ? "cuda" : "cpu", report->device.name.text);
    const char *separator = " tensors:";
    for (int action = FP8_ACTION_COUNT; action-- > 0;)
        if (totals.counts[action]) {
            fp8_text_print(text, "%s %zu %s", separator, totals.counts[action],
                           fp8_action_name((Fp8Action)action));
            separator = ",";
        }
    fp8_text_add(text, "\n");
    if (report->command == FP8_QUANTIZE)
        fp8_display_wide_share(text, report);
    if (report->command != FP8_DEQUANTIZE)
        add_errors(text, report, &totals.stats);
    else if (totals.stats.error_squares > 0)
        fp8_text_print(text, "  rounding to the wide type adds a relative L2 error of %.3g\n",
                       fp8_relative_error(&totals.stats));
    fp8_display_adapters(text, report);
    fp8_display_target_size(text, report);
    fp8_display_calibration(text, report);
    fp8_display_engines(text, report);
    for (size_t i = 0; i < fp8_min(report->left_out.count, LEFT_OUT_SHOWN); i++)
        fp8_display_finding(text, "  left out ", report->left_out.items[i].key, "",
                            report->left_out.items[i].value);
    if (report->left_out.count > LEFT_OUT_SHOWN)
        fp8_text_print(text, "  left out %zu more files, which the report lists\n",
                       report->left_out.count - LEFT_OUT_SHOWN);
}
