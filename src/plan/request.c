#include "plan/request.h"

Fp8Recipe fp8_recipe_overridden(Fp8Recipe recipe, const Fp8Override *override) {
    const Fp8Scheme *scheme = override->scheme;
    if (scheme->group || recipe.scheme->group) {
        recipe.scale_format = scheme->scale_format;
        recipe.power_of_two = false;
    }
    recipe.scheme = scheme;
    recipe.block = scheme->group ? (Fp8Block){1, scheme->group} : override->block;
    return recipe;
}

bool fp8_layout_holds_mix(const Fp8Layout *layout, const Fp8Request *request,
                          const Fp8Recipe *recipe) {
    bool holds =
        fp8_layout_holds(layout, recipe) && (layout->mixes_recipes || !fp8_request_mixes(request));
    for (size_t i = 0; holds && i < request->overrides.count; i++) {
        const Fp8Recipe other =
            fp8_recipe_overridden(request->recipe, &request->overrides.items[i]);
        holds = fp8_layout_holds(layout, &other);
    }
    return holds;
}
