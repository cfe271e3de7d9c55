// Where an input's result loads.
#include "base/checked.h"
#include "report/report.h"

static bool add_advice(Fp8Report *report, Fp8InputReport *entry, const Fp8Verdicts *verdicts) {
    const Fp8Usage *usage = &verdicts->usage;
    const Fp8Engines serving =
        verdicts->engines & FP8_SERVING_ENGINES & ~fp8_verdicts_failing(verdicts);
    // Engines pad the experts of gpt-oss to whole groups.
    if (!usage->most_gpus || !serving || usage->layout->only_stacks)
        return true;
    const char *advice =
        fp8_arena_print(report->arena,
                        "tensor parallelism in %s can use at most %u GPU%s, since each one's share "
                        "of %s must be whole blocks; %s",
                        fp8_engines_label(serving).text, usage->most_gpus,
                        usage->most_gpus > 1 ? "s" : "", usage->limiting_name,
                        usage->recipe.scheme->element == FP8_INT4
                            ? "smaller groups, down to --scale group:32, allow more"
                            : "--scale row has no such limit");
    return advice && FP8_APPEND(report->arena, entry->advice, advice);
}

bool fp8_report_add_verdicts(Fp8Report *report, Fp8InputReport *entry, const Fp8Plan *plan,
                             const Fp8Planning *planning) {
    Fp8Arena *arena = report->arena;
    for (size_t i = 0; plan->verdicts && i < planning->input->model.checkpoints.count; i++) {
        const Fp8Verdicts *verdicts = &plan->verdicts[i];
        FP8_EACH_ENGINE (engine, verdicts->engines) {
            const Fp8EngineReport row = {
                engine,
                verdicts->by_engine[engine].loading,
                verdicts->component ? fp8_arena_string(arena, verdicts->component) : NULL,
                fp8_arena_string(arena, verdicts->architecture),
                fp8_arena_string(arena,
                                 fp8_catalog_version(planning->request->catalog, engine).text),
                fp8_arena_string(arena, verdicts->by_engine[engine].reason.text),
                verdicts->is_known};
            if ((verdicts->component && !row.component) || !row.architecture || !row.version ||
                !row.reason || !FP8_APPEND(arena, entry->engines, row))
                return false;
        }
        if (!add_advice(report, entry, verdicts))
            return false;
    }
    return true;
}

// A pipeline is as good as its worst component.
void fp8_report_spell_engines(Fp8Text *text, const Fp8InputReport *entry) {
    Fp8Engines judged = 0;
    Fp8Engines untested = 0;
    Fp8Engines failing = 0;
    const char *unknown = NULL;
    for (size_t i = 0; i < entry->engines.count; i++) {
        const Fp8EngineReport *row = &entry->engines.items[i];
        judged |= 1U << row->engine;
        untested |= (Fp8Engines)(row->loading == FP8_UNTESTED) << row->engine;
        failing |= (Fp8Engines)fp8_loading_fails(row->loading) << row->engine;
        unknown = row->is_known ? unknown : row->architecture;
    }
    const struct {
        const char *words;
        Fp8Engines engines;
    } parts[] = {{"loads in", judged & ~untested & ~failing},
                 {"does not load rightly in", failing},
                 {"untested in", untested & ~failing}};
    const char *separator = "";
    for (size_t i = 0; i < FP8_COUNT(parts); i++)
        if (parts[i].engines) {
            fp8_text_print(text, "%s%s %s", separator, parts[i].words,
                           fp8_engines_label(parts[i].engines).text);
            separator = "; ";
        }
    if (unknown)
        fp8_text_print(text, "; the architecture%s%.80s is unknown to fp8conv", *unknown ? " " : "",
                       unknown);
}
