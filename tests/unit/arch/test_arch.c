#include "arch/fusion.h"
#include "arch/roles.h"
#include "arch/stacks.h"
#include "base/checked.h"
#include "unit.h"

TEST(kinds_follow_the_name_the_rank_and_the_model) {
    static const struct {
        const char *model_type, *name;
        uint32_t rank;
        Fp8LayerKind kind;
    } cases[] = {
        {"llama", "mlp.gate_proj.weight", 2, FP8_LAYER_LINEAR},
        {"llama", "mlp.gate_proj.weight", 1, FP8_LAYER_NOT_MATRIX},
        {"mixtral", "mlp.gate.weight", 2, FP8_LAYER_ROUTER},
        {"gpt_neox", "embed_in.weight", 2, FP8_LAYER_EMBEDDING},
        {"gpt_neox", "embed_out.weight", 2, FP8_LAYER_HEAD},
        {"gpt2", "h.0.mlp.c_fc.weight", 2, FP8_LAYER_CONV1D},
        {"starcoder2", "h.0.mlp.c_fc.weight", 2, FP8_LAYER_LINEAR},
        {"whisper", "proj_out.weight", 2, FP8_LAYER_HEAD},
        {"", "blocks.0.proj_out.weight", 2, FP8_LAYER_LINEAR},
        {"", "model.visual.blocks.0.qkv.weight", 2, FP8_LAYER_TOWER},
        {"", "model.audiovisual.qkv.weight", 2, FP8_LAYER_LINEAR},
        {"", "down.0.weight", 4, FP8_LAYER_CONVOLUTION},
        {"", "mlp.experts.down_proj", 3, FP8_LAYER_STACK},
        {"", "mlp.experts.w2", 3, FP8_LAYER_OTHER_STACK},
    };
    const Fp8Checkpoint checkpoint = {0};
    const Fp8Tensor tensor = {.file = &(Fp8File){0}};
    for (size_t i = 0; i < FP8_COUNT(cases); i++) {
        const Fp8Contents contents = {&checkpoint, .config = {.model_type = cases[i].model_type}};
        const Fp8Weight weight = {cases[i].name, &(Fp8Shape){.rank = cases[i].rank},
                                  .codes = {.tensor = &tensor}};
        const Fp8LayerKind kind = fp8_layer_kind(&contents, &weight);
        if (kind != cases[i].kind)
            fail_msg("%s is taken for: %s", weight.name, fp8_layer_kind_name(kind));
    }
}

static bool are_joined(Fp8FusionKey first, Fp8FusionKey second) {
    Fp8Arena arena = {.error = &(Fp8Error){0}};
    Fp8Names sets = {0};
    assert_ptr_equal(fp8_fusion_join(&sets, &arena, first, &first), &first);
    const bool joined = fp8_fusion_join(&sets, &arena, second, &second) == &first;
    fp8_arena_free(&arena);
    return joined;
}

TEST(keys_join_siblings_only) {
    static const struct {
        const char *a, *b;
        bool fused, uniform;
    } cases[] = {
        {"1.q_proj.weight", "1.v_proj.weight", true, true},
        {"1.q_proj.weight", "1.b_proj.weight", true, true},
        {"w1.weight", "w3.weight", true, true},
        {"w1.weight", "w2.weight", false, false},
        {"1.q_proj.weight", "11.v_proj.weight", false, false},
        {"1.q_proj.weight", "1.up_proj.weight", false, false},
        {"1.q_proj.weight", "1.k_proj.bias", false, false},
        {"1.experts.0.w1.weight", "1.experts.0.w3.weight", true, true},
        {"1.experts.0.w1.weight", "1.experts.1.w3.weight", false, true},
        {"1.experts.0.w1.weight", "2.experts.0.w1.weight", false, false},
        {"1.experts.0.w1.weight", "1.shared_experts.w1.weight", false, false},
    };
    Fp8Arena arena = {.error = &(Fp8Error){0}};
    Fp8Strings sets = {0};
    assert_true(fp8_fused_sets_start(&sets, &arena) &&
                fp8_fused_sets_add(&sets, &arena, "k_proj b_proj"));
    for (size_t i = 0; i < FP8_COUNT(cases); i++) {
        const char *a = cases[i].a;
        const char *b = cases[i].b;
        if (are_joined(fp8_fusion_key(&sets, a), fp8_fusion_key(&sets, b)) != cases[i].fused ||
            are_joined(fp8_uniform_key(&sets, a), fp8_uniform_key(&sets, b)) != cases[i].uniform)
            fail_msg("%s and %s", a, b);
    }
    fp8_arena_free(&arena);
}

TEST(a_stack_is_sliced_only_where_its_order_is_known) {
    Fp8Arena arena = {.error = &(Fp8Error){0}};
    Fp8Weight gate_up = {"m.experts.gate_up_proj", &(Fp8Shape){3, {4, 12, 10}},
                         .codes = {.format = FP8_BF16}};
    Fp8Weight down = {"m.experts.down_proj", &(Fp8Shape){3, {4, 10, 6}},
                      .codes = {.format = FP8_BF16}};
    Fp8Contents contents = {.config = {.model_type = "qwen3_moe"}};
    assert_true(fp8_names_put(&contents.stacks, &arena, gate_up.name, &gate_up));
    assert_int_equal(fp8_stack_of(&contents, &gate_up).projections, 0);
    assert_true(fp8_names_put(&contents.stacks, &arena, down.name, &down));

    const Fp8Stack pair = fp8_stack_of(&contents, &gate_up);
    const Fp8Stack single = fp8_stack_of(&contents, &down);
    assert_true(pair.experts == 4 && pair.projections == 2 && single.experts == 4 &&
                single.projections == 1);
    const Fp8Shape slice = fp8_stack_slice_shape(&gate_up, &pair);
    assert_string_equal(fp8_shape_label(&slice).text, "[6, 10]");
    assert_string_equal(fp8_stack_slice_name(&arena, &gate_up, &pair, 3),
                        "m.experts.1.up_proj.weight");
    assert_string_equal(fp8_stack_slice_name(&arena, &down, &single, 3),
                        "m.experts.3.down_proj.weight");

    contents.config.model_type = "llama4_text";
    assert_true(pair.is_split_by_default && !pair.transposed);
    assert_false(fp8_stack_of(&contents, &gate_up).is_split_by_default);
    contents.config.model_type = "qwen3_moe";
    gate_up.shape = &(Fp8Shape){3, {4, 10, 12}};
    down.shape = &(Fp8Shape){3, {4, 6, 10}};
    const Fp8Stack transposed = fp8_stack_of(&contents, &gate_up);
    const Fp8Shape same = fp8_stack_slice_shape(&gate_up, &transposed);
    assert_true(transposed.transposed && !transposed.is_split_by_default &&
                fp8_shape_equal(&same, &slice));
    down.shape = &(Fp8Shape){3, {4, 7, 10}};
    assert_int_equal(fp8_stack_of(&contents, &gate_up).projections, 0);
    fp8_arena_free(&arena);
}

RUN_TESTS(cmocka_unit_test(kinds_follow_the_name_the_rank_and_the_model),
          cmocka_unit_test(keys_join_siblings_only),
          cmocka_unit_test(a_stack_is_sliced_only_where_its_order_is_known))
