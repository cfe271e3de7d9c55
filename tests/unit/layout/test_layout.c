#include "base/checked.h"
#include "layout/detect.h"
#include "layout/metadata.h"
#include "unit.h"

TEST(names_and_methods_lead_to_one_layout) {
    for (const Fp8Layout *const *at = fp8_layouts; *at; at++) {
        const Fp8Layout *layout = *at;
        assert_ptr_equal(fp8_layout_named(layout->name), layout->formats ? layout : NULL);
        assert_true(!layout->alias || fp8_layout_named(layout->alias) == layout);
        assert_int_equal(!layout->marker, !layout->marker_suffix);
        for (const Fp8Layout *const *other = fp8_layouts; layout->methods && *other; other++)
            if (other != at && (*other)->methods)
                assert_false(fp8_matches_any(layout->methods, (*other)->methods));
        if (!layout->formats)
            continue;
        const Fp8Recipe usual = {.scheme = fp8_scheme_named("e4m3"), .block = layout->usual_block};
        assert_non_null(layout->holds);
        assert_true(layout->only_stacks || (usual.block.rows && fp8_layout_holds(layout, &usual)));
        for (const char *word = layout->formats; *word; word += strspn(word, " ")) {
            const Fp8Label name = fp8_label("%.*s", (int)strcspn(word, " "), word);
            assert_true(fp8_equal(name.text, "*") || fp8_scheme_named(name.text));
            word += strlen(name.text);
        }
    }
}

static bool same_plane(const Fp8Plane *a, const Fp8Plane *b) {
    return a->tensor == b->tensor &&
           (!a->tensor || (a->format == b->format && a->cols == b->cols &&
                           a->high_first == b->high_first && a->tiled == b->tiled));
}

// Describes a weight, and detects it in a checkpoint that has only its headers and config.
static bool is_found_again(const Fp8Layout *layout, const Fp8Recipe *recipe, bool has_own_entry) {
    Fp8Arena arena = {.error = &(Fp8Error){0}};
    Fp8Weight weight = {.name = "layer.weight",
                        .shape = &(Fp8Shape){2, {320, 448}},
                        .recipe = recipe,
                        .original = fp8_dtype_of(FP8_F16)};
    const Fp8Weights weights = {.items = (Fp8Weight *[]){&weight}, .count = 1};
    Fp8File file = {.path = "file"};
    Fp8Checkpoint checkpoint = {.files = {.items = (Fp8File *[]){&file}, .count = 1}};
    Fp8Storage storage;
    assert_true(fp8_layout_arrange(&weight, &storage, &arena, layout, recipe));
    Fp8Tensor *tensors[] = {&storage.codes, &storage.scales, &storage.global};
    const Fp8Tensor **places[] = {&weight.codes.tensor, &weight.scales.tensor, &weight.global};
    for (size_t i = 0; i < FP8_COUNT(tensors) && tensors[i]->name; i++) {
        tensors[i]->file = &file;
        *places[i] = tensors[i];
        assert_true(fp8_tensor_size(tensors[i], arena.error) &&
                    FP8_APPEND(&arena, file.tensors, tensors[i]) &&
                    fp8_names_put(&checkpoint.tensors, &arena, tensors[i]->name, tensors[i]));
    }
    if (has_own_entry)
        assert_true(fp8_metadata_write(&file.metadata, &arena, layout, &weights));
    else if (layout->write_metadata)
        assert_true(layout->write_metadata(&file.metadata, &arena, &weights));
    else
        checkpoint.config.json = cJSON_Parse(fp8_arena_print(
            &arena, "{\"quantization_config\": %s}",
            fp8_config_write(&arena, layout,
                             &(Fp8ConfigGroups){&(Fp8ConfigGroup){.weights = weights}, 1, 1},
                             &(Fp8Strings){0})));

    Fp8Contents contents;
    Fp8Findings findings = {0};
    assert_true(fp8_detect(&contents, &findings, &arena, &checkpoint, NULL));
    const Fp8Weight *found = contents.weights.items[0];
    const bool same =
        !findings.count && contents.weights.count == 1 && fp8_equal(found->name, weight.name) &&
        found->layout && fp8_equal(found->layout, layout->name) &&
        fp8_shape_equal(found->shape, weight.shape) &&
        fp8_block_equal(found->block, weight.block) && same_plane(&found->codes, &weight.codes) &&
        same_plane(&found->scales, &weight.scales) && found->global == weight.global &&
        (!weight.global || found->global_divides == weight.global_divides) &&
        (!has_own_entry || found->original == weight.original);
    cJSON_Delete(checkpoint.config.json);
    fp8_arena_free(&arena);
    return same;
}

// Other tools drop fp8conv's own entry, which only the native layout depends on.
TEST(what_a_layout_describes_is_found_again) {
    static const char *const formats[] = {"e4m3", "e5m2",  "e4m3fnuz", "e4m7",  "e3m2",
                                          "e2m1", "mxfp8", "mxfp6",    "mxfp4", "nvfp4"};
    const Fp8Block blocks[] = {FP8_PER_TENSOR, FP8_PER_ROW, FP8_USUAL_BLOCK, {1, 64}};
    for (const Fp8Layout *const *layout = fp8_layouts; *layout; layout++) {
        size_t held = 0;
        if ((*layout)->only_stacks)
            continue; // it cannot hold a matrix
        for (size_t i = 0; (*layout)->formats && i < FP8_COUNT(formats) * FP8_COUNT(blocks); i++) {
            const Fp8Scheme *scheme = fp8_scheme_named(formats[i / FP8_COUNT(blocks)]);
            const Fp8Recipe recipe = {.scheme = scheme,
                                      .block = scheme->group ? (Fp8Block){1, scheme->group}
                                                             : blocks[i % FP8_COUNT(blocks)],
                                      .scale_format =
                                          scheme->group ? scheme->scale_format : FP8_F32,
                                      .layout = (*layout)->name};
            if (!fp8_layout_holds(*layout, &recipe))
                continue;
            held++;
            for (int own = *layout == &fp8_native; own < 2; own++)
                if (!is_found_again(*layout, &recipe, own))
                    fail_msg("%s in %s, %s its own entry", fp8_recipe_label(&recipe).text,
                             recipe.layout, own ? "with" : "without");
        }
        assert_int_equal(held > 0, (*layout)->formats != NULL);
    }
}

RUN_TESTS(cmocka_unit_test(names_and_methods_lead_to_one_layout),
          cmocka_unit_test(what_a_layout_describes_is_found_again))
