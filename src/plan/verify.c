#include <inttypes.h>

#include "arch/audit.h"
#include "arch/fusion.h"
#include "arch/statement_audit.h"
#include "base/checked.h"
#include "io/source.h"
#include "plan/checks.h"
#include "plan/diffusion_advice.h"
#include "plan/engine_advice.h"
#include "plan/patterns.h"

bool fp8_plan_listing(Fp8Plan *plan, Fp8Arena *arena, const Fp8Input *input,
                      const Fp8Request *request) {
    *plan = (Fp8Plan){0};
    for (size_t i = 0; i < input->model.checkpoints.count; i++) {
        const Fp8Weights *weights = &input->contents[i].weights;
        if (!FP8_RESERVE(arena, plan->choices.decisions, weights->count))
            return false;
        for (size_t k = 0; k < weights->count; k++) {
            Fp8Decision decision;
            if (!fp8_decision_start(&decision, arena, weights->items[k], i))
                return false;
            decision.action = request->command == FP8_VERIFY ? FP8_CHECKED : FP8_LISTED;
            if (!fp8_patterns_select(request, decision.weight).dropped &&
                !FP8_APPEND(arena, plan->choices.decisions, decision))
                return false;
        }
    }
    return (plan->products.items = FP8_NEW(arena, Fp8Product, plan->choices.decisions.count));
}

bool fp8_plan_gather_tasks(Fp8Plan *plan, Fp8Arena *arena) {
    Fp8Output *output = FP8_NEW(arena, Fp8Output, 1);
    bool ok = output && FP8_APPEND(arena, plan->outputs, output);
    for (size_t i = 0; ok && i < plan->choices.decisions.count; i++)
        for (size_t k = 0; ok && k < plan->products.items[i].tasks.count; k++)
            ok = FP8_APPEND(arena, output->tasks, plan->products.items[i].tasks.items[k]);
    return ok;
}

static bool add_scan(const Fp8Emitter *emitter, const Fp8Weight *weight, Fp8Plane plane,
                     uint64_t rows, uint64_t cols) {
    if (!plane.tensor || !plane.format || !fp8_codec(plane.format).nan_code)
        return true;
    Fp8Task task = {.transform = {.kind = FP8_TRANSFORM_SCAN},
                    .rows = plane.tiled ? rows : 1,
                    .cols = plane.tiled ? cols : rows * cols,
                    .operands = {{.weight = fp8_weight_of_plane(emitter->arena, plane)}},
                    .subject = weight};
    task.transform.factor = plane.tiled ? -1 : 0; // so that all but the negative ones are flagged
    return fp8_emit_task(emitter, &task);
}

bool fp8_plan_verify(Fp8Plan *plan, const Fp8Planning *planning) {
    Fp8Arena *arena = planning->arena;
    if (!fp8_plan_listing(plan, arena, planning->input, planning->request) ||
        !fp8_describe(&plan->layers, planning) ||
        (planning->request->engines &&
         !(plan->verdicts = fp8_verdicts_on_input(planning, &plan->layers))))
        return false;
    for (size_t i = 0; i < plan->choices.decisions.count; i++) {
        const Fp8Emitter emitter = {arena, &plan->products, &plan->products.items[i]};
        const Fp8Weight *weight = plan->choices.decisions.items[i].weight;
        const Fp8Tensor *codes = weight->codes.tensor;
        if (fp8_ends_with(weight->name, FP8_COMFY_LEGACY_MARKER))
            continue; // ComfyUI leaves its marker uninitialised
        if (weight->obscured ||
            planning->input->contents[plan->choices.decisions.items[i].checkpoint].is_foreign)
            continue; // what looks like NaN may be packed codes
        Fp8Plane stored = fp8_plane_of(codes);
        if (fp8_dtype_is_fp8(fp8_weight_dtype(weight)))
            stored.format = weight->codes.format;
        if (!add_scan(&emitter, weight, stored, 1, fp8_shape_elements(codes->shape)))
            return false;
        if (weight->scales.tensor &&
            !(add_scan(&emitter, weight, weight->scales, fp8_weight_scale_rows(weight),
                       weight->scales.cols) &&
              (!weight->global || add_scan(&emitter, weight, fp8_plane_of(weight->global), 1, 1))))
            return false;
    }
    return fp8_plan_gather_tasks(plan, arena);
}

static bool check_order(const Fp8Packing *packing, Fp8Error *error) {
    uint32_t groups[4096];
    const Fp8Tensor *order = packing->order;
    for (uint64_t col = 0; order && col < packing->codes.cols; col += FP8_COUNT(groups)) {
        const size_t count = fp8_min(FP8_COUNT(groups), packing->codes.cols - col);
        if (!fp8_source_read(order->file->source, groups, count * sizeof *groups,
                             order->offset + col * sizeof *groups, true, error) ||
            !fp8_packing_check_order(packing, groups, col, count, error))
            return false;
    }
    return true;
}

// Only GPTQ stores zeros that it calls symmetric, as a stream of bits for each group.
static bool check_symmetry(const Fp8Packing *packing, Fp8Error *error) {
    enum { RUN = 32, RUNS_AT_ONCE = 512 }; // a run fills `bits` words
    const Fp8Grid *zeros = &packing->zeros;
    if (!packing->is_symmetric)
        return true;
    const uint32_t bits = zeros->bits;
    const uint32_t stored = (1U << (bits - 1)) - (packing->zero_rule != FP8_ZEROS_AS_STORED);
    uint8_t expected[RUN] = {0};
    for (uint32_t bit = 0; bit < RUN * bits; bit++)
        expected[bit / 8] |= (uint8_t)((stored >> bit % bits & 1) << bit % 8);
    const uint64_t pitch = zeros->tensor->bytes / zeros->cols;
    const uint64_t used = zeros->rows * bits / 8; // what follows may be padding
    const size_t run_bytes = RUN * bits / 8;
    const size_t step = RUNS_AT_ONCE * run_bytes;
    uint8_t bytes[RUNS_AT_ONCE * RUN];
    for (uint64_t group = 0; group < zeros->cols; group++)
        for (uint64_t done = 0; done < used; done += step) {
            const size_t count = fp8_min(step, used - done);
            if (!fp8_source_read(zeros->tensor->file->source, bytes, count,
                                 zeros->tensor->offset + group * pitch + done, true, error))
                return false;
            for (size_t i = 0; i < count; i += run_bytes)
                if (memcmp(bytes + i, expected, fp8_min(run_bytes, count - i)) != 0)
                    return fp8_packing_fail_asymmetric(packing, error);
        }
    return true;
}

bool fp8_verify_packings(Fp8Findings *findings, Fp8Arena *arena, const Fp8Plan *plan) {
    bool ok = true;
    for (size_t i = 0; ok && i < plan->choices.decisions.count; i++) {
        const Fp8Packing *packing = plan->choices.decisions.items[i].weight->codes.packing;
        ok = fp8_keep_going(arena->cancel, arena->error) &&
             (!packing ||
              (check_order(packing, arena->error) && check_symmetry(packing, arena->error)) ||
              fp8_findings_add_error(findings, arena, FP8_OBSCURED));
    }
    return ok;
}

static bool judge_values(Fp8Findings *findings, Fp8Arena *arena, const Fp8Task *task,
                         const Fp8TaskResult *result) {
    const Fp8Weight *weight = task->subject;
    const Fp8Plane *plane = &task->operands[0].weight->codes;
    const Fp8Tensor *tensor = plane->tensor;
    const uint64_t nonfinite = result->stats.nonfinite;
    const bool is_activation_scale = weight->companion && fp8_ends_with(tensor->name, "_scale");
    if (tensor == weight->codes.tensor && !is_activation_scale) {
        // Buffers such as attention masks may hold -Inf on purpose.
        const bool is_weight = weight->layout || weight->companion || tensor->file->lone ||
                               fp8_matches_any(tensor->name, "*weight *.bias") ||
                               !strchr(tensor->name, '.');
        return !nonfinite ||
               fp8_findings_add(findings, arena, is_weight ? FP8_FAULT : FP8_NOTE,
                                tensor->file->path, tensor->name,
                                "%" PRIu64
                                " of its %s are NaN or Inf; download or quantize it again",
                                nonfinite, weight->layout ? "codes" : "values");
    }
    // ComfyUI gives a group of zeros a scale of zero, and AutoRound gives integers negative ones.
    const bool has_any_sign =
        !weight->is_own && fp8_format_is_integer(fp8_weight_dtype(weight)->format);
    const uint64_t nonpositive = has_any_sign   ? 0
                                 : plane->tiled ? result->elements - result->flagged - nonfinite
                                                : result->flagged;
    return (!nonfinite ||
            fp8_findings_add(
                findings, arena, FP8_FAULT, tensor->file->path, tensor->name,
                "%" PRIu64
                " of these scales are not finite (NaN or Inf); download or quantize it again",
                nonfinite)) &&
           (!nonpositive ||
            fp8_findings_add(findings, arena, FP8_FAULT, tensor->file->path, tensor->name,
                             "%" PRIu64
                             " of these scales are zero or negative; download or quantize it again",
                             nonpositive));
}

// Engines keep one tensor-wide scale for a fused layer. They requantize FP8 to fit it, but not
// NVFP4.
static bool judge_shared_scale(Fp8Findings *findings, Fp8Arena *arena, Fp8Names *firsts,
                               const Fp8Strings *sets, const Fp8Task *task,
                               const Fp8Results *results, bool *noted) {
    const Fp8Weight *weight = task->subject;
    const Fp8Tensor *tensor = task->operands[0].weight->codes.tensor;
    const bool is_global = tensor == weight->global;
    if (!is_global && (tensor != weight->scales.tensor || weight->stated_block.rows != FP8_ALL))
        return true;
    const Fp8Task *first = fp8_fusion_join(firsts, arena, fp8_fusion_key(sets, weight->name), task);
    if (!first)
        return false;
    const uint32_t own_bits = results->tasks[task->index].amax_bits;
    const uint32_t first_bits = results->tasks[first->index].amax_bits;
    if (first_bits == own_bits || (!is_global && *noted))
        return true;
    *noted |= !is_global;
    return fp8_findings_add(
        findings, arena, is_global ? FP8_FAULT : FP8_NOTE, tensor->file->path, tensor->name,
        "it is %g, and that of the fused partner %s is %g, so vLLM will %s; quantize the original "
        "model again",
        fp8_float(own_bits), first->subject->name, fp8_float(first_bits),
        is_global ? "scale one of them wrongly" : "round such layers a second time");
}

static bool judge_engines(Fp8Findings *findings, const Fp8Planning *planning,
                          const Fp8Verdicts *verdicts) {
    Fp8Engines left = fp8_verdicts_failing(verdicts);
    FP8_EACH_ENGINE (engine, left) {
        const Fp8Engines like = fp8_verdicts_like(verdicts, engine);
        left &= ~like;
        const char *cure = fp8_diffusion_cure(verdicts, like);
        const Fp8Label rewrite =
            fp8_label("rewrite it with fp8conv quantize --for %s, best from the original model",
                      fp8_engines_keys(like).text);
        if (!fp8_findings_add(findings, planning->arena, FP8_FAULT, planning->input->model.path,
                              NULL, "%s %s; %s", fp8_engines_label(like).text,
                              verdicts->by_engine[engine].reason.text, cure ? cure : rewrite.text))
            return false;
    }
    return fp8_note_doubts(findings, planning, verdicts);
}

bool fp8_conclude_verify(Fp8Findings *findings, const Fp8Planning *planning, const Fp8Plan *plan,
                         const Fp8Results *results) {
    Fp8Arena *arena = planning->arena;
    const Fp8Input *input = planning->input;
    const Fp8Architecture *architectures = plan->layers.architectures;
    const size_t checkpoints = input->model.checkpoints.count;
    Fp8Names *firsts = FP8_NEW(arena, Fp8Names, checkpoints);
    bool ok = firsts;
    for (size_t i = 0; ok && i < checkpoints; i++)
        ok = input->contents[i].is_foreign ||
             (fp8_audit(findings, arena, &architectures[i], planning->request->engines) &&
              fp8_audit_statements(findings, arena, &input->contents[i]) &&
              (!plan->verdicts || judge_engines(findings, planning, &plan->verdicts[i])));
    bool noted = false;
    for (size_t i = 0; i < plan->choices.decisions.count; i++) {
        const size_t checkpoint = plan->choices.decisions.items[i].checkpoint;
        for (size_t k = 0; ok && k < plan->products.items[i].tasks.count; k++) {
            const Fp8Task *task = plan->products.items[i].tasks.items[k];
            ok = judge_values(findings, arena, task, &results->tasks[task->index]) &&
                 (!input->contents[checkpoint].fuses_layers || !fp8_may_be_fused(task->subject) ||
                  judge_shared_scale(findings, arena, &firsts[checkpoint],
                                     &architectures[checkpoint].fused_sets, task, results, &noted));
        }
    }
    return ok;
}
