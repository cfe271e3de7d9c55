#include "report/calibration.h"

enum { WORST_SHOWN = 3 };

bool fp8_row_has_output_error(const Fp8Row *row) {
    return row->measured && row->calibration > FP8_NO_STATISTICS;
}

double fp8_row_output_error(const Fp8Row *row) {
    return fp8_relative_error(&(Fp8Stats){.error_squares = row->stats.output_error_squares,
                                          .signal_squares = row->stats.output_signal_squares});
}

Fp8CalibrationTotals fp8_calibration_totals(const Fp8Report *report) {
    Fp8CalibrationTotals totals = {0};
    double squares = 0;
    for (size_t i = 0; i < report->rows.count; i++) {
        const Fp8Row *row = report->rows.items[i];
        totals.counts[row->calibration]++;
        totals.estimated += fp8_row_has_output_error(row);
        squares += pow(fp8_row_output_error(row), 2);
    }
    totals.output_error = totals.estimated ? sqrt(squares / (double)totals.estimated) : 0;
    return totals;
}

const char *fp8_calibration_use_name(Fp8CalibrationUse use) {
    static const char *const names[] = {NULL, "none", "mean_squares", "feedback"};
    return names[use];
}

void fp8_display_calibration(Fp8Text *text, const Fp8Report *report) {
    if (!report->calibration)
        return;
    const Fp8CalibrationTotals totals = fp8_calibration_totals(report);
    const Fp8Row *worst[WORST_SHOWN];
    const size_t count = fp8_report_worst(worst, WORST_SHOWN, report, fp8_row_output_error);
    fp8_text_print(text,
                   "  calibrated: %zu with error feedback, %zu by mean squares; %zu without "
                   "statistics get the plain search\n",
                   totals.counts[FP8_WITH_FEEDBACK], totals.counts[FP8_WITH_MEAN_SQUARES],
                   totals.counts[FP8_NO_STATISTICS]);
    if (count)
        fp8_text_print(text, "  estimated error of a layer's output %.3g\n", totals.output_error);
    for (size_t i = 0; i < count; i++) {
        fp8_text_print(text, "  %-6s %-9.3g ", i ? "" : "worst:", fp8_row_output_error(worst[i]));
        fp8_text_add_printable(text, worst[i]->name);
        fp8_text_add(text, "\n");
    }
}
