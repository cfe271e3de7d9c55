#include "plan/diffusion_advice.h"

#include "arch/diffusion.h"
#include "arch/diffusion_limits.h"

const char *fp8_diffusion_cure(const Fp8Verdicts *verdicts, Fp8Engines engines) {
    const Fp8Usage *usage = &verdicts->usage;
    FP8_EACH_ENGINE (engine, engines) {
        const Fp8Obstacle *obstacle =
            fp8_diffusion_obstacle(usage->architecture, engine, usage->layout, usage->is_folder);
        if (obstacle)
            return obstacle->remedy;
    }
    return NULL;
}

// Of the layout's usual recipe, in the one engine that reads it.
static Fp8Loading outlook(const Fp8Architecture *architecture, const Fp8Layout *layout,
                          bool is_folder) {
    const Fp8Engine engine = layout == &fp8_comfyui ? FP8_COMFYUI : FP8_DIFFUSERS;
    const Fp8Label key = fp8_recipe_key(layout, &(Fp8Recipe){.scheme = fp8_scheme_named("e4m3")});
    const Fp8RecipeTrial *trial = fp8_architecture_trial(architecture, engine, key.text);
    return fp8_diffusion_obstacle(architecture, engine, layout, is_folder) ? FP8_MISREADS
           : trial                                                         ? trial->loading
                                                                           : FP8_UNTESTED;
}

Fp8Label fp8_diffusion_pointer(const Fp8Verdicts *verdicts, Fp8Engines engines) {
    const Fp8Usage *usage = &verdicts->usage;
    const Fp8Architecture *architecture = usage->architecture;
    const Fp8Engines readers = engines & usage->layout->engines;
    const char *cure = fp8_diffusion_cure(verdicts, readers);
    if (cure)
        return fp8_label("%s", cure);
    if (readers && !fp8_loading_fails(outlook(architecture, usage->layout, usage->is_folder)))
        return fp8_label("leave that wide, as --for %s does where no pattern includes it",
                         fp8_engines_keys(readers).text);
    const bool has_folder = usage->is_folder && architecture->contents->checkpoint->config.json;
    const bool comfyui = !fp8_loading_fails(outlook(architecture, &fp8_comfyui, false));
    // diffusers converts a file's names with code for each model, so only a trial speaks for that.
    const bool diffusers =
        (verdicts->component && fp8_is_transformers_model(architecture->contents)) ||
        (has_folder ? !fp8_loading_fails(outlook(architecture, &fp8_sdnq, true))
                    : outlook(architecture, &fp8_bfl, false) == FP8_LOADS);
    if (comfyui)
        return fp8_label("use --for comfyui%s%s", verdicts->component ? " on this component" : "",
                         diffusers ? ", or --for diffusers" : "");
    return fp8_label("use --for diffusers%s, or --for comfyui on a file with the original names",
                     diffusers ? "" : " on the model's folder, writing a folder");
}

bool fp8_note_wide_encoder(Fp8Choices *choices, Fp8Arena *arena, const Fp8Verdicts *verdicts,
                           size_t checkpoint) {
    const Fp8Decisions *decisions = &choices->decisions;
    if (!(choices->target.engines >> FP8_DIFFUSERS & 1) ||
        !fp8_is_transformers_model(verdicts->usage.architecture->contents))
        return true;
    for (size_t i = 0; i < decisions->count; i++) {
        const Fp8Decision *at = &decisions->items[i];
        if (at->checkpoint == checkpoint && at->reason == FP8_REASON_ENGINE)
            return fp8_findings_add(&choices->notes, arena, FP8_NOTE, verdicts->component, NULL,
                                    "it stays wide, since transformers loads it and reads other "
                                    "layouts than diffusers; to shrink it too, quantize its folder "
                                    "with --for transformers and put the result in its place");
    }
    return true;
}
