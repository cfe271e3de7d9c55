// What a report says of calibrated layers as a whole.
#pragma once

#include "report/report.h"

typedef struct {
    size_t counts[FP8_CALIBRATION_USES];
    size_t estimated;    // rows that have an output error
    double output_error; // their root mean square, since layers' outputs differ in size
} Fp8CalibrationTotals;

Fp8CalibrationTotals fp8_calibration_totals(const Fp8Report *report);

const char *fp8_calibration_use_name(Fp8CalibrationUse use);

// The estimated relative L2 error of the layer's output; 0 if the row has none.
double fp8_row_output_error(const Fp8Row *row);
bool fp8_row_has_output_error(const Fp8Row *row);

// Lines for the summary; none without --calibration.
void fp8_display_calibration(Fp8Text *text, const Fp8Report *report);
