#include "exec/forecast.h"

#include "base/checked.h"
#include "calibration/moments.h"

typedef struct {
    enum { COUNT, CLAIM, RELEASE } step;
    uint64_t bytes;    // counted, and then counted down as they are claimed
    Fp8Remote *remote; // any that was met
} Visit;

// Bytes that several tasks may share do not count.
static void visit_range(Visit *visit, const Fp8Source *source, Fp8Range range, bool counts) {
    Fp8Remote *remote = source ? fp8_source_remote(source) : NULL;
    if (!remote)
        return;
    const uint64_t size = counts ? range.end - range.begin : 0;
    visit->remote = remote;
    if (visit->step == COUNT)
        visit->bytes += size;
    else if (visit->step == CLAIM)
        fp8_remote_claim(remote, range, visit->bytes -= size);
    else
        fp8_remote_release(remote, range);
}

static void visit_tensor(Visit *visit, const Fp8Tensor *tensor) {
    if (tensor)
        visit_range(visit, tensor->file->source,
                    (Fp8Range){tensor->offset, tensor->offset + tensor->bytes}, false);
}

// From the tensor's start. An expert is only a part of its stack.
static Fp8Range codes_read(const Fp8Task *task, const Fp8Operand *operand) {
    const Fp8Plane *codes = &operand->weight->codes;
    if (codes->packing || codes->tiled)
        return (Fp8Range){0, codes->tensor->bytes};
    const uint64_t pitch = fp8_packed_bytes(codes->format, codes->cols);
    const uint64_t band = fp8_max(codes->transposed_rows, 1);
    Fp8Range range = {operand->row / band * band * pitch,
                      fp8_round_up(operand->row + task->rows, band) * pitch};
    if (task->rows == 1 && band == 1 && task->transform.arrangement == FP8_OPERANDS_APART)
        range =
            (Fp8Range){range.begin + fp8_packed_bytes(codes->format, operand->col),
                       range.begin + fp8_packed_bytes(codes->format, operand->col + task->cols)};
    range.end = fp8_min(range.end, codes->tensor->bytes);
    return (Fp8Range){fp8_min(range.begin, range.end), range.end};
}

static void visit_operands(Visit *visit, const Fp8Task *task, bool counts) {
    const Fp8Delta *delta = fp8_task_delta(task);
    for (size_t i = 0; delta && i < delta->terms.count; i++) {
        visit_tensor(visit, delta->terms.items[i].down); // as files have them
        visit_tensor(visit, delta->terms.items[i].up);
    }
    for (int i = 0; i < FP8_MAX_OPERANDS && task->operands[i].weight; i++) {
        const Fp8WeightTensors tensors = fp8_weight_tensors(task->operands[i].weight);
        const Fp8Tensor *codes = tensors.items[0];
        const Fp8Range part = codes_read(task, &task->operands[i]);
        for (size_t k = 1; k < tensors.count; k++)
            visit_tensor(visit, tensors.items[k]);
        visit_range(visit, codes->file->source,
                    (Fp8Range){codes->offset + part.begin, codes->offset + part.end}, counts);
    }
}

// A scale pass reads all partners first, even those whose output is another run's.
static void visit_task(Visit *visit, const Fp8Task *task) {
    if (task->statistics && task->statistics->moments) {
        const Fp8MomentRanges ranges = fp8_moments_ranges(task->statistics->moments);
        for (size_t i = 0; i < FP8_COUNT(ranges.items); i++)
            visit_range(visit, task->statistics->moments->source, ranges.items[i], false);
        visit_tensor(visit, task->statistics->sample);
    }
    visit_operands(visit, task, true);
    for (size_t i = 0; task->partners && i < task->partners->count; i++)
        if (task->partners->items[i] != task)
            visit_operands(visit, task->partners->items[i], false);
}

bool fp8_forecast_start(Fp8Forecast *forecast, Fp8Arena *arena, const Fp8Plan *plan,
                        const Fp8Results *results, bool skips_copies) {
    Visit visit = {.step = COUNT};
    Fp8Remote *remote = NULL;
    for (size_t i = 0; i < plan->outputs.count; i++) {
        const Fp8Tasks *tasks = &plan->outputs.items[i]->tasks;
        for (size_t k = 0; results->outputs[i] == FP8_OUTPUT_TO_DO && k < tasks->count; k++) {
            const Fp8Task *task = tasks->items[k];
            visit.remote = NULL;
            if (task->rows && task->cols &&
                !(skips_copies && task->transform.kind == FP8_TRANSFORM_COPY))
                visit_task(&visit, task);
            if (visit.remote && !FP8_APPEND(arena, forecast->tasks, task))
                return false;
            remote = visit.remote ? visit.remote : remote;
        }
    }
    if (!remote)
        return true;
    if (!(forecast->elements_left = FP8_NEW(arena, uint64_t, plan->products.task_count)))
        return false;
    visit.step = CLAIM;
    for (size_t i = 0; i < forecast->tasks.count; i++) {
        const Fp8Task *task = forecast->tasks.items[i];
        forecast->elements_left[task->index] = task->rows * task->cols;
        visit_task(&visit, task);
    }
    fp8_remote_start(remote);
    return true;
}

void fp8_forecast_advance(Fp8Forecast *forecast, const Fp8Task *task, uint64_t elements) {
    uint64_t *left = forecast->elements_left ? &forecast->elements_left[task->index] : NULL;
    if (left && *left && !(*left -= fp8_min(elements, *left)))
        visit_task(&(Visit){.step = RELEASE}, task);
}

void fp8_forecast_end(Fp8Forecast *forecast) {
    for (size_t i = 0; i < forecast->tasks.count; i++)
        fp8_forecast_advance(forecast, forecast->tasks.items[i], UINT64_MAX);
}
