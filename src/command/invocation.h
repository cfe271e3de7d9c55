// Carries out the commands, one input at a time, and tells the report.
#pragma once

#include "command/settings.h"
#include "exec/execute.h"
#include "report/report.h"

// These functions fail through the error of the report's arena. A check that fails is no failure
// of theirs: it shows in the input's outcome.
typedef struct {
    Fp8Settings *settings;
    Fp8Runner runner;
    Fp8Report *report;
    Fp8Hub *hub;
    Fp8Array *const *arrays;            // those of fp8_job_run_arrays, in its order; NULL for files
    FP8_LIST(struct stat) files_opened; // of all inputs so far
    size_t inputs_opened;               // or tried
    bool output_refused;                // so whatever lies there, and its report, are another run's
} Fp8Invocation;

// quantize, dequantize, convert and swiglu.
bool fp8_invocation_convert(Fp8Invocation *invocation, Fp8InputReport *entry);

// quantize and dequantize in memory.
bool fp8_invocation_arrays(Fp8Invocation *invocation, Fp8InputReport *entry);

// For several inputs: what can be refused before the first is converted.
bool fp8_invocation_check_batch(Fp8Invocation *invocation);

bool fp8_invocation_inspect(Fp8Invocation *invocation, Fp8InputReport *entry);
bool fp8_invocation_verify(Fp8Invocation *invocation, Fp8InputReport *entry);
bool fp8_invocation_compare(Fp8Invocation *invocation, Fp8InputReport *const entries[2]);

Fp8ReadOptions fp8_invocation_read_options(const Fp8Invocation *invocation, Fp8Need need);

// Whether `path` leads to a file of an input that was opened.
bool fp8_invocation_has_opened(const Fp8Invocation *invocation, const char *path);

// Close the input's model in either case.
bool fp8_invocation_open_input(Fp8Input *input, Fp8Invocation *invocation, Fp8InputReport *entry,
                               Fp8Arena *arena, const Fp8ReadOptions *options);

// If --calibration was given, opens it for this input and sets the request's. Close it in either
// case.
bool fp8_invocation_open_calibration(Fp8Calibration *calibration, Fp8Request *request,
                                     const Fp8Invocation *invocation, Fp8Arena *arena,
                                     const Fp8Input *input);
