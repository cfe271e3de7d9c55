// What a job found and did, over all its inputs. It owns copies of everything, so that an input's
// plan can be freed before the next begins.
#pragma once

#include "adapter/adapter.h"
#include "exec/pool.h"
#include "plan/results.h"

typedef enum {
    FP8_OUTCOME_OK,
    FP8_OUTCOME_OVER_BUDGET,
    FP8_OUTCOME_FAILED
} Fp8Outcome; // worst last

typedef enum {
    FP8_NOT_CALIBRATED, // there is no --calibration, or the weight is not rounded
    FP8_NO_STATISTICS,
    FP8_WITH_MEAN_SQUARES,
    FP8_WITH_FEEDBACK,
    FP8_CALIBRATION_USES
} Fp8CalibrationUse;

typedef struct {
    const char *name, *file, *reason, *layout, *scale; // the last three may be NULL
    const Fp8Scheme *scheme;     // of an input in an MX format or NVFP4; else NULL
    const Fp8Scheme *scheme_out; // NULL unless the result is quantized
    Fp8Block block_out;
    const Fp8Shape *shape;
    const Fp8Dtype *dtype, *dtype_out; // the latter may be NULL
    uint64_t bytes_in, bytes_out;
    bool left_wide, measured, is_adapted;
    Fp8Action action;
    Fp8CalibrationUse calibration; // of a stack, the least of its experts'
    Fp8Stats stats;
} Fp8Row;

// One engine's verdict on one checkpoint.
typedef struct {
    Fp8Engine engine;
    Fp8Loading loading;
    const char *component; // NULL outside a pipeline
    const char *architecture, *version, *reason;
    bool is_known;
} Fp8EngineReport;

typedef struct {
    const char *input, *output, *container; // the last two may be NULL
    bool is_pickled;
    Fp8Outcome outcome;
    Fp8Strings layouts;
    bool is_planned; // so that it has a recipe
    Fp8Recipe recipe;
    const char *mix; // each recipe's share of the weights, if there are several; else NULL
    uint64_t weight_file_bytes; // with --target-size; else 0
    bool has_sensitivities;     // likewise: the choice rests on statistics
    FP8_LIST(Fp8EngineReport) engines;
    Fp8Strings advice;
    const char *commit; // of an input from the Hub; else NULL
    size_t shards, shards_resumed;
} Fp8InputReport;

typedef struct {
    Fp8Recipe recipe;
    uint64_t bytes_out;
    double rel_l2, worst_rel_l2;
} Fp8Measurement;

typedef struct {
    Fp8Arena *arena;
    Fp8Command command;
    const char *command_name; // empty if the arguments were wrong
    Fp8AdapterChoices adapters;
    const char *calibration; // the file; may be NULL
    bool dry_run;
    uint64_t part, parts;
    uint64_t target_bytes; // --target-size; else 0
    Fp8Outcome outcome;
    Fp8Recipe recipe; // the last input's, or else the options'
    const char *mix;  // likewise
    const Fp8Dtype *to;
    Fp8HubUses hub;
    FP8_LIST(Fp8InputReport *) inputs;
    FP8_LIST(Fp8Row *) rows;
    FP8_LIST(Fp8Measurement) measurements;
    Fp8Pairs left_out;
    Fp8Findings warnings, errors;
    Fp8PoolSummary device;
    double seconds;
    uint64_t peak_resident_bytes;
} Fp8Report;

typedef struct {
    uint64_t bytes_in, bytes_out, bytes_left_wide;
    size_t counts[FP8_ACTION_COUNT], measured;
    Fp8Stats stats;
} Fp8Totals;

// These are false, or NULL, only if memory ran out.
Fp8InputReport *fp8_report_add_input(Fp8Report *report, const char *path);
bool fp8_report_fill_input(Fp8Report *report, Fp8InputReport *entry, const Fp8Input *input);
bool fp8_report_add_left_out(Fp8Report *report, const Fp8Pairs *files);
bool fp8_report_add_rows(Fp8Report *report, const Fp8Plan *plan, const Fp8Results *results,
                         bool measured);

bool fp8_report_add_verdicts(Fp8Report *report, Fp8InputReport *entry, const Fp8Plan *plan,
                             const Fp8Planning *planning);

// As in "loads in vLLM; not in SGLang"; empty if no engine was judged. Not yet safe for a terminal.
void fp8_report_spell_engines(Fp8Text *text, const Fp8InputReport *entry);

// Findings from `failing` up become errors, and the others warnings.
bool fp8_report_add_findings(Fp8Report *report, const Fp8Findings *findings, Fp8Severity failing);

// Adds an error for each of the rows from `first` on that is over the limit.
bool fp8_report_check_budget(Fp8Report *report, size_t first, double limit, bool *over);

// As in "e4m3 per row, compressed-tensors"; empty if nothing is quantized.
Fp8Label fp8_report_recipe_label(const Fp8Recipe *recipe, const char *mix);
Fp8Label fp8_row_recipe_label(const Fp8Row *row);        // of the result
bool fp8_report_recipes_differ(const Fp8Report *report); // in that label, among the inputs

Fp8Totals fp8_report_totals(const Fp8Report *report);

// The measured rows with the largest badness above 0, worst first; returns how many there are.
size_t fp8_report_worst(const Fp8Row **worst, size_t most, const Fp8Report *report,
                        double (*badness)(const Fp8Row *));
double fp8_row_error(const Fp8Row *row);

// "FILE: tensor NAME: MESSAGE", with what is known of these; not yet safe for a terminal.
void fp8_finding_spell(Fp8Text *text, const char *file, const char *tensor, const char *message);

void fp8_report_write_json(Fp8Text *text, const Fp8Report *report);
void fp8_report_write_html(Fp8Text *text, const Fp8Report *report);

const char *fp8_outcome_name(Fp8Outcome outcome);
