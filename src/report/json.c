// data/report.schema.json describes this text.
#include "report/calibration.h"

enum { SCHEMA_VERSION = 1 };

static void write_optional(Fp8JsonWriter *json, const char *key, const char *value) {
    if (value)
        fp8_json_string(json, key, value);
}

static void write_figures(Fp8JsonWriter *json, const Fp8Stats *stats) {
    fp8_json_number(json, "rel_l2", fp8_relative_error(stats));
    fp8_json_number(json, "snr_db", fp8_snr_db(stats));
    fp8_json_number(json, "max_abs_error", stats->max_error);
    fp8_json_count(json, "saturated", stats->saturated);
    fp8_json_count(json, "underflowed", stats->underflowed);
    fp8_json_count(json, "nonfinite", stats->nonfinite);
}

static void write_recipe(Fp8JsonWriter *json, const Fp8Recipe *recipe, const Fp8Dtype *to) {
    fp8_json_open(json, "recipe", '{');
    if (recipe->scheme) {
        fp8_recipe_write_members(json, recipe);
    } else {
        fp8_json_string(json, "round", recipe->stochastic ? "stochastic" : "nearest");
        fp8_json_count(json, "seed", recipe->seed);
    }
    write_optional(json, "to", to ? to->name : NULL);
    fp8_json_close(json, '}');
}

static void write_device(Fp8JsonWriter *json, const Fp8Report *report) {
    const Fp8PoolSummary *device = &report->device;
    fp8_json_open(json, "device", '{');
    fp8_json_string(json, "kind", device->used_gpu ? "cuda" : "cpu");
    fp8_json_string(json, "name", device->name.text);
    fp8_json_string(json, "reason", device->threads ? device->reason.text : "nothing was computed");
    fp8_json_count(json, "threads", device->threads);
    fp8_json_number(json, "gpu_share", device->gpu_share);
    fp8_json_close(json, '}');
    fp8_json_open(json, "stages", '{');
    fp8_json_number(json, "read", device->seconds.read);
    fp8_json_number(json, "copy_in", device->seconds.copy_in);
    fp8_json_number(json, "kernel", device->seconds.kernel);
    fp8_json_number(json, "copy_out", device->seconds.copy_out);
    fp8_json_number(json, "write", device->seconds.write);
    fp8_json_close(json, '}');
    fp8_json_open(json, "memory", '{');
    fp8_json_count(json, "peak_resident_bytes", report->peak_resident_bytes);
    fp8_json_count(json, "buffer_bytes", device->buffer_bytes);
    fp8_json_count(json, "gpu_bytes", device->gpu_bytes);
    fp8_json_close(json, '}');
}

static void write_totals(Fp8JsonWriter *json, const Fp8Report *report) {
    const Fp8Totals totals = fp8_report_totals(report);
    fp8_json_open(json, "totals", '{');
    fp8_json_count(json, "bytes_in", totals.bytes_in);
    fp8_json_count(json, "bytes_out", totals.bytes_out);
    fp8_json_count(json, "bytes_left_wide", totals.bytes_left_wide);
    fp8_json_number(json, "seconds", report->seconds);
    fp8_json_number(json, "gb_per_s",
                    report->seconds > 0 ? (double)totals.bytes_in / report->seconds / 1e9 : 0);
    write_figures(json, &totals.stats);
    fp8_json_close(json, '}');
}

static void write_calibration(Fp8JsonWriter *json, const Fp8Report *report) {
    const Fp8CalibrationTotals totals = fp8_calibration_totals(report);
    fp8_json_open(json, "calibration", '{');
    fp8_json_string(json, "file", report->calibration);
    if (totals.estimated)
        fp8_json_number(json, "output_rel_l2", totals.output_error);
    fp8_json_open(json, "tensors", '{');
    for (Fp8CalibrationUse use = FP8_NO_STATISTICS; use < FP8_CALIBRATION_USES; use++)
        fp8_json_count(json, fp8_calibration_use_name(use), totals.counts[use]);
    fp8_json_close(json, '}');
    fp8_json_close(json, '}');
}

static void write_adapters(Fp8JsonWriter *json, const Fp8AdapterChoices *adapters) {
    fp8_json_open(json, "adapters", '[');
    for (size_t i = 0; i < adapters->count; i++) {
        fp8_json_open(json, NULL, '{');
        fp8_json_string(json, "path", adapters->items[i].path);
        fp8_json_number(json, "strength", adapters->items[i].strength);
        fp8_json_close(json, '}');
    }
    fp8_json_close(json, ']');
}

static void write_engines(Fp8JsonWriter *json, const Fp8InputReport *entry) {
    fp8_json_open(json, "engines", '[');
    for (size_t i = 0; i < entry->engines.count; i++) {
        const Fp8EngineReport *row = &entry->engines.items[i];
        fp8_json_open(json, NULL, '{');
        fp8_json_string(json, "engine", fp8_engine_key(row->engine));
        fp8_json_string(json, "version", row->version);
        write_optional(json, "component", row->component);
        fp8_json_string(json, "architecture", row->architecture);
        fp8_json_bool(json, "architecture_known", row->is_known);
        fp8_json_string(json, "status",
                        row->loading == FP8_LOADS      ? "loads"
                        : row->loading == FP8_UNTESTED ? "untested"
                                                       : "fails");
        write_optional(json, "reason", *row->reason ? row->reason : NULL);
        fp8_json_close(json, '}');
    }
    fp8_json_close(json, ']');
    fp8_json_strings(json, "advice", &entry->advice);
}

static void write_hub(Fp8JsonWriter *json, const Fp8HubUses *uses) {
    fp8_json_open(json, "hub", '[');
    for (const Fp8HubUse *use = uses->items; use < uses->items + uses->count; use++) {
        fp8_json_open(json, NULL, '{');
        fp8_json_string(json, "repository", use->repository);
        fp8_json_string(json, "revision", use->revision);
        fp8_json_string(json, "commit", use->commit);
        fp8_json_count(json, "bytes_fetched", use->fetched_bytes);
        fp8_json_close(json, '}');
    }
    fp8_json_close(json, ']');
}

static void write_inputs(Fp8JsonWriter *json, const Fp8Report *report) {
    fp8_json_open(json, "inputs", '[');
    for (size_t i = 0; i < report->inputs.count; i++) {
        const Fp8InputReport *entry = report->inputs.items[i];
        fp8_json_open(json, NULL, '{');
        fp8_json_string(json, "input", entry->input);
        write_optional(json, "commit", entry->commit);
        write_optional(json, "output", entry->output);
        fp8_json_string(json, "status", fp8_outcome_name(entry->outcome));
        write_optional(json, "container", entry->container);
        fp8_json_strings(json, "layouts", &entry->layouts);
        if (entry->is_planned)
            write_recipe(json, &entry->recipe, report->to);
        if (entry->weight_file_bytes)
            fp8_json_count(json, "weight_file_bytes", entry->weight_file_bytes);
        if (entry->engines.count)
            write_engines(json, entry);
        fp8_json_count(json, "shards", entry->shards);
        fp8_json_count(json, "shards_resumed", entry->shards_resumed);
        fp8_json_close(json, '}');
    }
    fp8_json_close(json, ']');
}

static void write_row(Fp8JsonWriter *json, const Fp8Row *row) {
    fp8_json_open(json, NULL, '{');
    fp8_json_string(json, "name", row->name);
    fp8_json_string(json, "action", fp8_action_name(row->action));
    write_optional(json, "reason", row->reason);
    if (row->is_adapted)
        fp8_json_bool(json, "adapted", true);
    if (row->measured)
        write_figures(json, &row->stats);
    if (fp8_row_has_output_error(row))
        fp8_json_number(json, "output_rel_l2", fp8_row_output_error(row));
    write_optional(json, "calibration", fp8_calibration_use_name(row->calibration));
    fp8_json_counts(json, "shape", row->shape->dims, row->shape->rank);
    fp8_json_string(json, "dtype", row->dtype->name);
    write_optional(json, "layout", row->layout);
    write_optional(json, "scale", row->scale);
    write_optional(json, "format", row->scheme ? row->scheme->name : NULL);
    write_optional(json, "dtype_out", row->dtype_out ? row->dtype_out->name : NULL);
    if (row->scheme_out) {
        fp8_json_string(json, "format_out", row->scheme_out->name);
        fp8_json_string(json, "scale_out", fp8_block_label(row->block_out).text);
    }
    fp8_json_count(json, "bytes_in", row->bytes_in);
    fp8_json_count(json, "bytes_out", row->bytes_out);
    fp8_json_string(json, "file", row->file);
    fp8_json_close(json, '}');
}

static void write_measurements(Fp8JsonWriter *json, const Fp8Report *report) {
    fp8_json_open(json, "measurements", '[');
    for (size_t i = 0; i < report->measurements.count; i++) {
        const Fp8Measurement *measurement = &report->measurements.items[i];
        fp8_json_open(json, NULL, '{');
        write_recipe(json, &measurement->recipe, NULL);
        fp8_json_count(json, "bytes_out", measurement->bytes_out);
        fp8_json_number(json, "rel_l2", measurement->rel_l2);
        fp8_json_number(json, "worst_rel_l2", measurement->worst_rel_l2);
        fp8_json_close(json, '}');
    }
    fp8_json_close(json, ']');
}

static void write_remarks(Fp8JsonWriter *json, const Fp8Report *report) {
    fp8_json_open(json, "left_out", '[');
    for (size_t i = 0; i < report->left_out.count; i++) {
        fp8_json_open(json, NULL, '{');
        fp8_json_string(json, "file", report->left_out.items[i].key);
        fp8_json_string(json, "reason", report->left_out.items[i].value);
        fp8_json_close(json, '}');
    }
    fp8_json_close(json, ']');
    fp8_json_open(json, "warnings", '[');
    for (size_t i = 0; i < report->warnings.count; i++) {
        const Fp8Finding *warning = &report->warnings.items[i];
        Fp8Text line = {0};
        fp8_finding_spell(&line, warning->file, warning->tensor, warning->message);
        fp8_json_string(json, NULL, fp8_text_string(&line));
        json->text->failed |= line.failed;
        fp8_text_free(&line);
    }
    fp8_json_close(json, ']');
    fp8_json_open(json, "errors", '[');
    for (size_t i = 0; i < report->errors.count; i++) {
        fp8_json_open(json, NULL, '{');
        fp8_json_string(json, "file", report->errors.items[i].file);
        fp8_json_string(json, "tensor", report->errors.items[i].tensor);
        fp8_json_string(json, "message", report->errors.items[i].message);
        fp8_json_close(json, '}');
    }
    fp8_json_close(json, ']');
}

void fp8_report_write_json(Fp8Text *text, const Fp8Report *report) {
    Fp8JsonWriter json = {.text = text, .indented_levels = 2};
    fp8_json_open(&json, NULL, '{');
    fp8_json_count(&json, "schema", SCHEMA_VERSION);
    fp8_json_string(&json, "status", fp8_outcome_name(report->outcome));
    fp8_json_string(&json, "command", report->command_name);
    fp8_json_string(&json, "version", FP8_VERSION);
    fp8_json_bool(&json, "dry_run", report->dry_run);
    write_recipe(&json, &report->recipe, report->to);
    write_totals(&json, report);
    if (report->hub.count)
        write_hub(&json, &report->hub);
    if (report->calibration)
        write_calibration(&json, report);
    if (report->adapters.count)
        write_adapters(&json, &report->adapters);
    write_device(&json, report);
    write_inputs(&json, report);
    write_remarks(&json, report);
    if (report->measurements.count)
        write_measurements(&json, report);
    fp8_json_open(&json, "tensors", '[');
    for (size_t i = 0; i < report->rows.count; i++)
        write_row(&json, report->rows.items[i]);
    fp8_json_close(&json, ']');
    fp8_json_close(&json, '}');
    fp8_text_add(text, "\n");
}
