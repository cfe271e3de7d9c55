// Each pass by itself, over data/tiny-llama: two layers, 128 wide and 256 within the MLP.
#include "base/checked.h"
#include "exec/execute.h"
#include "plan/emit.h"
#include "plan/patterns.h"
#include "plan/place.h"
#include "plan/target.h"
#include "unit.h"

enum { WEIGHTS = 21, LINEAR_LAYERS = 14 };

typedef struct {
    Fp8Error error;
    Fp8Arena arena;
    Fp8ReadOptions options;
    Fp8Input input;
    Fp8Request request;
    Fp8Descriptions layers;
    Fp8Plan plan;
} Llama;

#define PLANNING(llama) (&(Fp8Planning){&(llama)->arena, &(llama)->input, &(llama)->request})

static void describe(Llama *self, const char *format, const char *layout) {
    const Fp8Scheme *scheme = fp8_scheme_named(format);
    *self = (Llama){.arena = {.error = &self->error},
                    .request = {.command = FP8_QUANTIZE,
                                .catalog = "",
                                .recipe = {.scheme = scheme,
                                           .block = {scheme->group != 0, scheme->group},
                                           .scale_format = scheme->scale_format,
                                           .layout = layout}}};
    assert_true(fp8_input_open(&self->input, &self->arena, "data/tiny-llama", &self->options));
    assert_true(fp8_describe(&self->layers, PLANNING(self)));
    assert_int_equal(self->layers.count, WEIGHTS);
}

static Fp8Decision *decide(Llama *self) {
    Fp8Target target;
    self->plan.layers = self->layers;
    assert_true(fp8_choose_target(&target, PLANNING(self), &self->layers));
    assert_true(fp8_decide(&self->plan.choices, PLANNING(self), &self->layers, &target));
    return self->plan.choices.decisions.items;
}

static const Fp8Product *emit(Llama *self) {
    assert_true(fp8_emit(&self->plan.products, PLANNING(self), &self->plan.choices));
    return self->plan.products.items;
}

static void release(Llama *self) {
    fp8_model_close(&self->input.model);
    fp8_arena_free(&self->arena);
}

static bool is_named(const Llama *self, size_t index, const char *globs) {
    return fp8_matches_any(self->layers.items[index].weight->name, globs);
}

static size_t find(const Llama *self, const char *globs) {
    size_t index = 0;
    while (!is_named(self, index, globs))
        assert_true(++index < WEIGHTS);
    return index;
}

// As vLLM's qkv_proj and gate_up_proj have them. Layer 0's gate and up lie in different shards.
static bool are_fused(const Llama *self, size_t a, size_t b) {
    static const char *const sets[] = {
        "*.0.*.q_proj.* *.0.*.k_proj.* *.0.*.v_proj.*", "*.0.*.gate_proj.* *.0.*.up_proj.*",
        "*.1.*.q_proj.* *.1.*.k_proj.* *.1.*.v_proj.*", "*.1.*.gate_proj.* *.1.*.up_proj.*"};
    bool fused = a == b;
    for (size_t i = 0; i < FP8_COUNT(sets); i++)
        fused |= is_named(self, a, sets[i]) && is_named(self, b, sets[i]);
    return fused;
}

static size_t first_fused_with(const Llama *self, size_t index) {
    size_t first = 0;
    while (!are_fused(self, first, index))
        first++;
    return first;
}

// Literals and tensors cover each output from its first byte to its last, and none overlap.
static void place_and_check_tiling(Llama *self) {
    assert_true(fp8_place(&self->plan, PLANNING(self)));
    size_t unplaced = self->request.container ? 0 : 1; // generation_config.json
    for (size_t i = 0; i < WEIGHTS; i++)
        unplaced += self->plan.products.items[i].tensors.count;
    for (size_t i = 0; i < self->plan.outputs.count; i++) {
        const Fp8Output *output = self->plan.outputs.items[i];
        const Fp8Framing *framing = &output->framing;
        uint8_t *covers = FP8_NEW(&self->arena, uint8_t, framing->bytes);
        uint64_t head_bytes;
        assert_true(fp8_composition_size(&head_bytes, framing->head, self->arena.error));
        assert_true(head_bytes <= framing->bytes);
        memset(covers, 1, head_bytes);
        const size_t tensors = output->file.tensors.count;
        for (size_t k = 0; k < tensors + framing->literals.count; k++) {
            const Fp8Tensor *tensor = k < tensors ? output->file.tensors.items[k] : NULL;
            const Fp8Extent extent = tensor ? (Fp8Extent){tensor->offset, NULL, tensor->bytes}
                                            : framing->literals.items[k - tensors];
            assert_true(!tensor || tensor->file == &output->file);
            assert_in_range(extent.offset + extent.size, 1, framing->bytes);
            assert_null(memchr(covers + extent.offset, 1, extent.size));
            memset(covers + extent.offset, 1, extent.size);
        }
        assert_null(memchr(covers, 0, framing->bytes));
        unplaced -= tensors;
    }
    assert_int_equal(unplaced, 0);
}

TEST(describe_finds_the_fused_sets) {
    Llama llama;
    describe(&llama, "e4m3", NULL);
    for (size_t i = 0; i < WEIGHTS; i++) {
        const Fp8Description *layer = &llama.layers.items[i];
        assert_int_equal(layer->fused_set, first_fused_with(&llama, i));
        assert_int_equal(layer->uniform_set, layer->fused_set);
        assert_int_equal(layer->kind == FP8_LAYER_LINEAR, is_named(&llama, i, "*_proj.*"));
    }
    release(&llama);
}

TEST(decide_gives_each_weight_a_recipe_or_a_reason) {
    Llama llama;
    describe(&llama, "e4m3", NULL);
    assert_true(FP8_APPEND(&llama.arena, llama.request.patterns,
                           (Fp8Pattern){.kind = FP8_EXCLUDE, .glob = "*.0.mlp.up_proj.*"}));
    assert_true(fp8_patterns_index(&llama.request, &llama.arena));
    const Fp8Decision *decisions = decide(&llama);
    for (size_t i = 0; i < WEIGHTS; i++) {
        const Fp8Reason reason = is_named(&llama, i, "*.0.mlp.up_*")     ? FP8_REASON_EXCLUDED
                                 : is_named(&llama, i, "*.0.mlp.gate_*") ? FP8_REASON_WIDE_PARTNER
                                 : is_named(&llama, i, "*_proj.*")       ? FP8_NO_REASON
                                                                         : FP8_REASON_LAYER_KIND;
        const Fp8Recipe *recipe = decisions[i].recipe;
        assert_int_equal(decisions[i].reason, reason);
        assert_int_equal(decisions[i].action, reason ? FP8_COPIED : FP8_QUANTIZED);
        assert_ptr_equal(recipe->scheme, reason ? NULL : fp8_scheme_named("e4m3"));
        assert_true(reason || (fp8_block_equal(recipe->block, FP8_PER_ROW) &&
                               recipe->scale_format == FP8_BF16));
        assert_null(decisions[i].scale_leader);
    }
    release(&llama);
}

TEST(fused_layers_share_a_global_scale) {
    Llama llama;
    describe(&llama, "nvfp4", NULL);
    const Fp8Decision *decisions = decide(&llama);
    const Fp8Product *products = emit(&llama);
    for (size_t a = 0; a < WEIGHTS; a++) {
        if (!is_named(&llama, a, "*_proj.*"))
            continue;
        assert_ptr_equal(decisions[a].scale_leader, &decisions[first_fused_with(&llama, a)]);
        const Fp8Tasks *partners = products[a].tasks.items[0]->partners;
        size_t count = 0;
        for (size_t b = 0; b < WEIGHTS; b++)
            if (are_fused(&llama, a, b)) {
                assert_true(count < partners->count);
                assert_ptr_equal(partners->items[count++], products[b].tasks.items[0]);
            }
        assert_int_equal(partners->count, count);
    }
    release(&llama);
}

static void assert_tensors(const Fp8Product *product, const char *expected) {
    Fp8Label all = {""};
    for (size_t i = 0; i < product->tensors.count; i++) {
        const Fp8Tensor *tensor = product->tensors.items[i];
        all = fp8_label("%s%s %s %s", all.text, strrchr(tensor->name, '.'),
                        tensor->dtype->safetensors, fp8_shape_label(tensor->shape).text);
    }
    assert_string_equal(all.text, expected);
}

TEST(emit_follows_each_decisions_own_recipe) {
    Llama llama;
    describe(&llama, "e4m3", "native");
    Fp8Decision *decisions = decide(&llama);
    const size_t down = find(&llama, "*.0.mlp.down_proj.*");
    const size_t up = find(&llama, "*.0.mlp.up_proj.*");
    decisions[down].recipe =
        &(Fp8Recipe){fp8_scheme_named("mxfp4"), {1, 32}, FP8_E8M0, .layout = "native"};
    decisions[up].recipe = &(Fp8Recipe){
        fp8_scheme_named("e5m2"), {100, 64}, FP8_F16, .layout = "native", .search = true};
    const Fp8Product *products = emit(&llama);
    assert_tensors(&products[down], ".weight U8 [128, 128].weight_scale U8 [128, 8]");
    assert_tensors(&products[up], ".weight F8_E5M2 [256, 128].weight_scale F16 [3, 2]");
    assert_tensors(&products[find(&llama, "*.1.mlp.up_proj.*")],
                   ".weight F8_E4M3 [256, 128].weight_scale F32 [256, 1]");
    const Fp8Transform *micro = &products[down].tasks.items[0]->transform;
    const Fp8Transform *searched = &products[up].tasks.items[0]->transform;
    assert_true(micro->rule == FP8_SCALE_MICROSCALE && !micro->search);
    assert_true(searched->rule == FP8_SCALE_AMAX && searched->search);
    release(&llama);
}

TEST(place_leaves_no_gaps) {
    const Fp8Container *const containers[] = {NULL, &fp8_safetensors};
    for (size_t i = 0; i < FP8_COUNT(containers); i++) {
        Llama llama;
        describe(&llama, "nvfp4", NULL);
        llama.request.container = containers[i];
        decide(&llama);
        emit(&llama);
        place_and_check_tiling(&llama);
        assert_int_equal(llama.plan.outputs.count, containers[i] ? 1 : 3 + 3); // shards, JSON
        release(&llama);
    }
}

TEST(running_a_plan_changes_no_task) {
    Llama llama;
    describe(&llama, "nvfp4", NULL);
    decide(&llama);
    const Fp8Product *products = emit(&llama);
    assert_true(fp8_place(&llama.plan, PLANNING(&llama)));
    const char *before[WEIGHTS];
    for (size_t i = 0; i < WEIGHTS; i++) {
        assert_int_equal(products[i].tasks.count, 1);
        before[i] = fp8_arena_copy(&llama.arena, products[i].tasks.items[0], sizeof(Fp8Task));
    }
    Fp8Results results;
    Fp8Runner runner = {.cancel = &(Fp8Cancel){0}};
    const Fp8PoolOptions options = {.device = FP8_DEVICE_CPU, .threads = 2};
    assert_true(fp8_pool_open(&runner.pool, &options, &llama.error) &&
                fp8_results_start(&results, &llama.arena, &llama.plan) &&
                fp8_execute(&results, &runner, &llama.arena, &llama.plan, NULL));
    size_t rounded = 0;
    for (size_t i = 0; i < WEIGHTS; i++) {
        assert_memory_equal(products[i].tasks.items[0], before[i], sizeof(Fp8Task));
        rounded += fp8_results_of(&results, &llama.plan, i).stats.error_squares > 0;
    }
    assert_int_equal(rounded, LINEAR_LAYERS);
    fp8_pool_close(runner.pool);
    release(&llama);
}

RUN_TESTS(cmocka_unit_test(describe_finds_the_fused_sets),
          cmocka_unit_test(decide_gives_each_weight_a_recipe_or_a_reason),
          cmocka_unit_test(fused_layers_share_a_global_scale),
          cmocka_unit_test(emit_follows_each_decisions_own_recipe),
          cmocka_unit_test(place_leaves_no_gaps), cmocka_unit_test(running_a_plan_changes_no_task))
