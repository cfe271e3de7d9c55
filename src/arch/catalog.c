#include "arch/catalog.h"

#include "base/checked.h"
#include "base/json.h"
#include "base/names.h"

static const char *const failures[] = {
    [FP8_MISREADS] = "wrong",
    [FP8_MISREADS_DRAFT] = "draft",
    [FP8_RAISES] = "error",
    [FP8_RAISES_IN_FORWARD] = "forward",
    [FP8_RAISES_IN_GENERATE] = "generate",
};

static bool add_trials(Fp8Profile *profile, Fp8Arena *arena, const cJSON *json, bool failed) {
    if (!cJSON_IsObject(json))
        return true;
    FP8_JSON_EACH (member, json) {
        const char *value = cJSON_IsString(member) ? member->valuestring : "";
        Fp8RecipeTrial trial = {fp8_arena_string(arena, member->string),
                                failed ? FP8_MISREADS : FP8_LOADS,
                                fp8_arena_string(arena, failed ? "" : value)};
        for (Fp8Loading i = FP8_MISREADS; failed && i < FP8_COUNT(failures); i++)
            trial.loading = fp8_equal(value, failures[i]) ? i : trial.loading;
        if (!trial.keys || !trial.wide || !FP8_APPEND(arena, profile->trials, trial))
            return false;
    }
    return true;
}

static bool add_profile(Fp8Profiles *profiles, Fp8Arena *arena, const cJSON *json) {
    Fp8Profile *profile = FP8_NEW(arena, Fp8Profile, 1);
    if (!profile)
        return false;
    while (profile->engine < FP8_ENGINE_COUNT &&
           !fp8_equal(fp8_engine_key(profile->engine), fp8_json_get_string(json, "engine")))
        profile->engine++;
    return profile->engine == FP8_ENGINE_COUNT ||
           ((profile->text_type =
                 fp8_arena_string(arena, fp8_json_get_string(json, "text_type"))) &&
            (profile->linear = fp8_arena_string(arena, fp8_json_get_string(json, "linear"))) &&
            (profile->fused = fp8_arena_string(arena, fp8_json_get_string(json, "fused"))) &&
            (profile->names = fp8_arena_string(arena, fp8_json_get_string(json, "names"))) &&
            (profile->unstored = fp8_arena_string(arena, fp8_json_get_string(json, "unstored"))) &&
            add_trials(profile, arena, fp8_json_get(json, "loads"), false) &&
            add_trials(profile, arena, fp8_json_get(json, "fails"), true) &&
            FP8_APPEND(arena, *profiles, profile));
}

// Only the lines that are wanted get parsed, since all of them would take longer than a small job.
bool fp8_catalog_find(Fp8Profiles *profiles, Fp8Arena *arena, const char *catalog,
                      const char *model_type) {
    const Fp8Label start = fp8_label("{\"model_type\":\"%s\",", model_type);
    bool ok = true;
    *profiles = (Fp8Profiles){0};
    if (strpbrk(model_type, "\"\n"))
        return true;
    for (const char *at = catalog; ok && (at = strstr(at, start.text)); at++) {
        const size_t length = strcspn(at, "\n");
        const char *line = fp8_arena_copy(arena, at, length);
        cJSON *json = NULL;
        ok = line &&
             fp8_json_parse(&json, line, length, "a line of FP8CONV_ARCHITECTURES", arena->error) &&
             add_profile(profiles, arena, json);
        cJSON_Delete(json);
    }
    return ok;
}

Fp8Label fp8_catalog_version(const char *catalog, Fp8Engine engine) {
    const Fp8Label start = fp8_label("{\"engine\":\"%s\",\"version\":\"", fp8_engine_key(engine));
    const char *at = strstr(catalog, start.text);
    at = at ? at + strlen(start.text) : "";
    return fp8_label("%.*s", (int)strcspn(at, "\"\n"), at);
}

const Fp8RecipeTrial *fp8_profile_trial(const Fp8Profile *profile, const char *key) {
    for (size_t i = 0; profile && i < profile->trials.count; i++)
        if (fp8_matches_any(key, profile->trials.items[i].keys))
            return &profile->trials.items[i];
    return NULL;
}
