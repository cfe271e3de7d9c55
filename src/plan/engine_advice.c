#include "plan/engine_advice.h"

#include "base/checked.h"
#include "plan/diffusion_advice.h"
#include "plan/target.h"

bool fp8_note_doubts(Fp8Findings *notes, const Fp8Planning *planning, const Fp8Verdicts *verdicts) {
    Fp8Engines told = ~planning->request->engines;
    FP8_EACH_ENGINE (engine, verdicts->engines) {
        const Fp8Verdict *verdict = &verdicts->by_engine[engine];
        const Fp8Engines like = fp8_verdicts_like(verdicts, engine);
        const Fp8Label name = fp8_engines_label(1U << engine);
        if (verdict->caveat &&
            !fp8_findings_add(notes, planning->arena, FP8_NOTE, verdicts->component, NULL, "%s %s",
                              name.text, verdict->caveat))
            return false;
        if (verdict->loading == FP8_UNTESTED && !(told >> engine & 1) &&
            !fp8_findings_add(notes, planning->arena, FP8_NOTE, verdicts->component, NULL,
                              "%s %s, so fp8conv cannot tell whether it loads rightly; check the "
                              "model's output once",
                              fp8_engines_label(like).text, verdict->reason.text))
            return false;
        told |= like;
    }
    return true;
}

static bool note_failure(Fp8Plan *plan, const Fp8Planning *planning, const Fp8Verdicts *verdicts,
                         Fp8Engines engines, const char *reason) {
    Fp8Proposal other = {0};
    const bool is_diffusion =
        verdicts->usage.architecture->is_diffusion || engines & FP8_DIFFUSION_ENGINES;
    if (!is_diffusion && !fp8_propose_any(&other, planning, &plan->layers, engines))
        return false;
    const Fp8Label remedy =
        is_diffusion ? fp8_diffusion_pointer(verdicts, engines)
        : other.target.layout
            ? fp8_label("%s %s", other.is_tested ? "use" : "try", other.options.text)
        : verdicts->usage.forced_name ? fp8_label("leave it wide, or use --layout native")
        : fp8_loses_cache_scales(&verdicts->usage, engines)
            ? fp8_label("for that engine leave out --kv-cache")
        : planning->request->overrides.count
            ? fp8_label("give --recipe another format, or leave it out")
        : engines & (engines - 1)
            ? fp8_label("--for with one of them tells whether another recipe would do")
            : fp8_label("no other recipe would do better");
    return fp8_findings_add(&plan->choices.notes, planning->arena, FP8_NOTE, verdicts->component,
                            NULL, "%s %s; %s", fp8_engines_label(engines).text, reason,
                            remedy.text);
}

static bool note_failures(Fp8Plan *plan, const Fp8Planning *planning, const Fp8Verdicts *verdicts) {
    const Fp8Usage *usage = &verdicts->usage;
    Fp8Engines left = fp8_verdicts_failing(verdicts);
    // A bare file is only a part of a model, and a diffusion model is for one engine or the other.
    if (usage->architecture->is_diffusion
            ? left != verdicts->engines || usage->layout->engines & FP8_DIFFUSION_ENGINES
            : !usage->is_folder || !usage->architecture->contents->checkpoint->config.json)
        left &= usage->layout->engines & FP8_DIFFUSION_ENGINES;
    FP8_EACH_ENGINE (engine, left) {
        const Fp8Engines like = fp8_verdicts_like(verdicts, engine) & left;
        left &= ~like;
        if (!note_failure(plan, planning, verdicts, like, verdicts->by_engine[engine].reason.text))
            return false;
    }
    return true;
}

static bool note_wide_experts(Fp8Plan *plan, const Fp8Planning *planning,
                              const Fp8Verdicts *verdicts, size_t checkpoint) {
    bool by_default = false;
    for (size_t i = 0; i < plan->layers.count; i++) {
        const Fp8Reason reason = plan->choices.decisions.items[i].reason;
        by_default |= plan->layers.items[i].is_expert &&
                      plan->layers.items[i].checkpoint == checkpoint &&
                      (reason == FP8_REASON_LAYER_KIND || reason == FP8_REASON_ENGINE);
    }
    if (!by_default || verdicts->usage.experts != FP8_EXPERTS_WIDE || !verdicts->usage.is_folder)
        return true;
    const Fp8Engines named = planning->request->engines;
    const Fp8Engines choices[] = {named ? named : FP8_SERVING_ENGINES, 1 << FP8_VLLM,
                                  1 << FP8_SGLANG, 1 << FP8_TRANSFORMERS};
    Fp8Proposal other = {0};
    // Few models were tried with stored scales, which have no bearing on the form of the experts.
    const bool may_be_untested = fp8_recipe_calibrated_option(&planning->request->recipe);
    bool can = false;
    for (size_t i = 0; i < (named ? 1 : FP8_COUNT(choices)) && !can; i++) {
        if (!fp8_propose_any(&other, planning, &plan->layers, choices[i]))
            return false;
        can = other.quantizes_experts && (other.is_tested || may_be_untested);
    }
    return fp8_findings_add(&plan->choices.notes, planning->arena, FP8_NOTE, verdicts->component,
                            NULL, "the experts stay wide, since %s; %s quantizes them%s",
                            can     ? "not every engine and recipe takes them quantized"
                            : named ? "they were not seen to load quantized"
                                    : "no engine was seen to load them quantized",
                            can ? other.options.text : "--layout native with --include",
                            can ? "" : " for storage");
}

bool fp8_advise_on_engines(Fp8Plan *plan, const Fp8Planning *planning) {
    plan->verdicts =
        fp8_verdicts_on(planning, &plan->layers, &plan->choices, planning->request->engines);
    bool ok = plan->verdicts;
    for (size_t i = 0; ok && i < planning->input->model.checkpoints.count; i++) {
        const Fp8Verdicts *verdicts = &plan->verdicts[i];
        ok = !verdicts->engines
                 ? fp8_note_wide_encoder(&plan->choices, planning->arena, verdicts, i)
                 : (note_failures(plan, planning, verdicts) &&
                    fp8_note_doubts(&plan->choices.notes, planning, verdicts) &&
                    note_wide_experts(plan, planning, verdicts, i));
    }
    return ok;
}
