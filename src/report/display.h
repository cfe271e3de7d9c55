// A report as text for people. Nothing that a file or its name holds can control the terminal.
#pragma once

#include "report/report.h"

// For standard output: the tables of inspect, verify, compare and dry runs.
void fp8_display_result(Fp8Text *text, const Fp8Report *report);

// For standard error: a few lines on a finished conversion.
void fp8_display_summary(Fp8Text *text, const Fp8Report *report);

// One line each, up to `most`.
void fp8_display_findings(Fp8Text *text, const Fp8Findings *findings, const char *prefix,
                          size_t most);
void fp8_display_finding(Fp8Text *text, const char *prefix, const char *file, const char *tensor,
                         const char *message);

// Ends a line with the recipe, or follows it with each output's if they differ.
void fp8_display_recipes(Fp8Text *text, const Fp8Report *report, const char *remark);

// A line for each input on where it loads, and its advice.
void fp8_display_adapters(Fp8Text *text, const Fp8Report *report);
void fp8_display_engines(Fp8Text *text, const Fp8Report *report);

// The line on what stayed wide, and why.
void fp8_display_wide_share(Fp8Text *text, const Fp8Report *report);
