#include "exec/work_unit.h"

#include <inttypes.h>

#include "base/checked.h"
#include "exec/operation.h"
#include "exec/scale_pass.h"
#include "io/loan.h"

typedef enum { TO_DEVICE, FROM_DEVICE, NOT_COPIED } Zone;

static uint8_t *place_zone(Fp8WorkUnit *unit, uint8_t *next, Zone zone) {
    for (Fp8Chunk *chunk = unit->chunks; chunk < unit->chunks + unit->count; chunk++)
        for (int i = 0; i < FP8_REGIONS; i++) {
            const Zone own = !fp8_chunk_is_for_device(chunk) || i == FP8_SUMS ? NOT_COPIED
                             : fp8_chunk_writes(chunk, i)                     ? FROM_DEVICE
                                                                              : TO_DEVICE;
            if (own != zone || !chunk->regions[i].plane)
                continue;
            const bool shared = i == FP8_OUT && chunk->task->transform.kind == FP8_TRANSFORM_COPY;
            chunk->regions[i].data = shared ? chunk->regions[FP8_IN].data : next;
            next += shared ? 0 : fp8_chunk_region_bytes(&chunk->regions[i]);
        }
    return next;
}

static void place(Fp8WorkUnit *unit, uint8_t *buffer) {
    uint8_t *outputs = place_zone(unit, buffer, TO_DEVICE);
    uint8_t *rest = place_zone(unit, outputs, FROM_DEVICE);
    unit->scratch = place_zone(unit, rest, NOT_COPIED);
    unit->list = (Fp8OpList){.ops = unit->ops,
                             .results = unit->storage,
                             .in_bytes = (size_t)(outputs - buffer),
                             .out_offset = (size_t)(outputs - buffer),
                             .out_bytes = (size_t)(rest - outputs)};
}

static float decode_scalar(const Fp8Plane *plane, const uint8_t *bytes) {
    const Fp8Codec codec = fp8_codec(plane->format);
    return fp8_decode(&codec, codec.family, (uint32_t)fp8_load_le(bytes, (int)codec.width / 8));
}

static bool read_global(float *value, const Fp8Weight *weight, Fp8Error *error) {
    if (!weight || !weight->global)
        return true;
    uint8_t bytes[sizeof *value];
    const Fp8Plane plane = fp8_plane_of(weight->global);
    if (!fp8_region_read(&(Fp8Region){.plane = &plane, .rows = 1, .cols = 1, .data = bytes}, NULL,
                         true, error))
        return false;
    *value = decode_scalar(&plane, bytes);
    return true;
}

static bool read_rest(Fp8WorkUnit *unit, Fp8Chunk *chunk, Fp8Error *error) {
    if (!fp8_region_read_rest(&chunk->regions[FP8_IN], error))
        return false;
    unit->stream_ended = chunk->regions[FP8_IN].cols < chunk->cols;
    chunk->cols = chunk->regions[FP8_OUT].cols = chunk->regions[FP8_IN].cols;
    unit->count -= !chunk->cols;
    return true;
}

static bool read_chunk(Fp8WorkUnit *unit, Fp8Chunk *chunk, bool may_borrow, Fp8Error *error) {
    const Fp8Task *task = chunk->task;
    Fp8Region *regions = chunk->regions;
    if (task->endless)
        return read_rest(unit, chunk, error);
    // A copy is written after the loan has ended.
    const bool is_lent = may_borrow && task->transform.kind != FP8_TRANSFORM_COPY &&
                         fp8_region_borrow(&regions[FP8_IN]);
    for (int i = FP8_IN + is_lent; i <= FP8_SECOND_SCALES; i++) {
        // Neighbouring chunks share scales.
        const bool keep = task->rereads || chunk->phase != FP8_PHASE_MAIN || i == FP8_IN_SCALES ||
                          i == FP8_SECOND_SCALES;
        if (regions[i].plane && !regions[i].plane->tensor)
            memcpy(regions[i].data, &task->transform.factor, sizeof task->transform.factor);
        else if (regions[i].plane && !fp8_region_read(&regions[i], unit->scratch, keep, error))
            return false;
    }
    if (chunk->known_block_elements && regions[FP8_OUT_SCALES].plane)
        fp8_scale_pass_fill(chunk->scale_pass, &regions[FP8_OUT_SCALES]);
    return read_global(&chunk->global_scales[0], task->operands[0].weight, error) &&
           read_global(&chunk->global_scales[1], task->operands[1].weight, error);
}

bool fp8_work_unit_read(Fp8WorkUnit *unit, Fp8Slot *slot, bool may_borrow, Fp8Error *error) {
    const double start = fp8_seconds();
    place(unit, slot->buffer);
    unit->stream_ended = false;
    for (size_t i = 0; i < unit->count; i++)
        if (!read_chunk(unit, &unit->chunks[i], may_borrow, error)) {
            (void)fp8_loan_end();
            return false;
        }
    slot->seconds.read += fp8_seconds() - start;
    return true;
}

static void compute_on_host(Fp8OpResult *result, const Fp8Chunk *chunk, const Fp8Pool *pool) {
    const Fp8Region *regions = chunk->regions;
    *result = (Fp8OpResult){0};
    if (chunk->task->transform.kind == FP8_TRANSFORM_RECIPROCAL) {
        const float reciprocal = 1 / decode_scalar(regions[FP8_IN].plane, regions[FP8_IN].data);
        memcpy(regions[FP8_OUT].data, &reciprocal, sizeof reciprocal);
        result->stats.nonfinite = !fp8_is_finite(reciprocal) || reciprocal == 0;
    } else if (chunk->task->transform.kind == FP8_TRANSFORM_COMPARE_BYTES) {
        for (size_t i = 0; i < chunk->cols; i++)
            result->flagged += regions[FP8_IN].data[i] != regions[FP8_SECOND].data[i];
    } else if (chunk->task->transform.kind != FP8_TRANSFORM_COPY) {
        Fp8Op op;
        if (fp8_task_delta(chunk->task)) {
            fp8_operation_to_merge(&op, chunk);
            fp8_pool_compute_on_cpu(pool, result, &op);
        }
        fp8_operation_for(&op, chunk);
        fp8_pool_compute_on_cpu(pool, result, &op);
    }
}

static bool check_finite(const Fp8Chunk *chunk, const Fp8OpResult *result, Fp8Error *error) {
    const Fp8Task *task = chunk->task;
    if (!task->transform.refuses_nonfinite || chunk->phase != FP8_PHASE_MAIN ||
        !result->stats.nonfinite)
        return true;
    const Fp8Weight *weight = task->subject;
    const bool is_scale =
        task->transform.exact && task->operands[0].weight->codes.tensor != weight->codes.tensor;
    return FP8_FAIL(error, "%s NaN or Inf, near row %" PRIu64 "; repair the model%s",
                    is_scale                                       ? "its scales hold"
                    : task->transform.kind == FP8_TRANSFORM_SWIGLU ? "its SwiGLU holds"
                                                                   : "it holds",
                    task->operands[0].row + chunk->at.row,
                    is_scale ? "" : ", or use --nonfinite saturate or --exclude") ||
           FP8_LOCATE_WEIGHT(error, weight);
}

// A fine-tuned or quantized copy of the calibrated model passes. An unrelated weight is off by 1 or
// more.
static bool check_sample(const Fp8Chunk *chunk, const Fp8Pool *pool, Fp8Error *error) {
    const double most_unlike = 0.6;
    const Fp8Task *task = chunk->task;
    const Fp8Tensor *sample = task->statistics ? task->statistics->sample : NULL;
    if (!sample || chunk->phase != FP8_PHASE_MAIN || chunk->at.row || task->operands[0].row)
        return true;
    float values[FP8_LONGEST_SAMPLE];
    if (!fp8_source_read(sample->file->source, values, sample->bytes, sample->offset, true, error))
        return false;
    Fp8Op own;
    Fp8OpResult result;
    (fp8_task_delta(task) ? fp8_operation_to_merge : fp8_operation_for)(&own, chunk);
    fp8_pool_compute_on_cpu(
        pool, &result,
        &(Fp8Op){.kind = FP8_OP_COMPARE,
                 .rows = 1,
                 .cols = (uint32_t)fp8_min(sample->bytes / sizeof *values, chunk->cols),
                 .in = own.in,
                 .second = {.data = (uint8_t *)values, .codec = fp8_codec(FP8_F32)}});
    return result.stats.nonfinite || fp8_relative_error(&result.stats) <= most_unlike ||
           FP8_FAIL(
               error, FP8_OTHER_MODEL
               ": this weight's values are not those that were calibrated" FP8_CALIBRATE_AGAIN) ||
           FP8_LOCATE(error, sample->file->path, task->subject->name);
}

static Fp8Op *list_operation(Fp8WorkUnit *unit, size_t chunk) {
    Fp8OpResult *result = &unit->storage[unit->list.count];
    *result = (Fp8OpResult){0};
    unit->results[chunk] = result;
    return &unit->ops[unit->list.count++];
}

static const void *side_data(const Fp8Slot *slot, Fp8SideKind kind) {
    return slot->side[kind] ? slot->side[kind]->data : NULL;
}

static bool compute(Fp8WorkUnit *unit, Fp8Pool *pool, Fp8Slot *slot, Fp8Error *error) {
    const double start = fp8_seconds();
    for (size_t i = 0; i < unit->count; i++) {
        Fp8Chunk *chunk = &unit->chunks[i];
        chunk->statistics = side_data(slot, FP8_SIDE_MOMENTS);
        chunk->factors = side_data(slot, FP8_SIDE_FACTORS);
        if (!check_sample(chunk, pool, error))
            return false;
        if (fp8_task_delta(chunk->task) && fp8_chunk_is_for_device(chunk))
            fp8_operation_to_merge(list_operation(unit, i), chunk);
    }
    for (size_t i = 0, on_host = FP8_MAX_OPS; i < unit->count; i++) {
        const Fp8Chunk *chunk = &unit->chunks[i];
        if (!fp8_chunk_is_for_device(chunk)) {
            compute_on_host(&unit->storage[--on_host], chunk, pool);
            unit->results[i] = &unit->storage[on_host];
        } else if (chunk->phase != FP8_PHASE_AMAX) {
            fp8_operation_for(list_operation(unit, i), chunk);
        }
    }
    slot->seconds.kernel += fp8_seconds() - start;
    if (unit->list.count && !fp8_pool_compute(pool, slot, &unit->list, error))
        return false;
    for (size_t i = 0; i < unit->count; i++)
        if (!check_finite(&unit->chunks[i], unit->results[i], error))
            return false;
    return true;
}

// Release them in either case.
static bool acquire_side(Fp8Slot *slot, Fp8Pool *pool, const void *const *sources,
                         Fp8Error *error) {
    const double start = fp8_seconds();
    bool ok = true;
    for (Fp8SideKind kind = 0; ok && kind < FP8_SIDE_KINDS; kind++)
        ok = !sources[kind] ||
             fp8_cache_acquire(&slot->side[kind], fp8_pool_cache(pool), kind, sources[kind], error);
    slot->seconds.read += fp8_seconds() - start;
    return ok;
}

static void release_side(Fp8Slot *slot, Fp8Pool *pool) {
    for (int kind = 0; kind < FP8_SIDE_KINDS; kind++) {
        fp8_cache_release(fp8_pool_cache(pool), slot->side[kind]);
        slot->side[kind] = NULL;
    }
}

bool fp8_work_unit_compute(Fp8WorkUnit *unit, Fp8Pool *pool, Fp8Slot *slot, Fp8Error *error) {
    const bool ok = acquire_side(slot, pool, unit->side, error) && compute(unit, pool, slot, error);
    release_side(slot, pool);
    if (fp8_loan_end())
        return ok;
    // Reading says what is wrong with the file.
    *error = (Fp8Error){0};
    return fp8_work_unit_read(unit, slot, false, error) &&
           fp8_work_unit_compute(unit, pool, slot, error);
}

bool fp8_work_unit_look_ahead(const Fp8WorkUnit *unit, Fp8Pool *pool, Fp8Slot *slot,
                              Fp8Error *error) {
    const bool ok = acquire_side(slot, pool, unit->upcoming, error);
    if (ok)
        fp8_pool_upload_side(pool, slot);
    release_side(slot, pool);
    return ok;
}

bool fp8_work_unit_write(const Fp8WorkUnit *unit, Fp8Sink *sink, Fp8Error *error) {
    for (const Fp8Chunk *chunk = unit->chunks; chunk < unit->chunks + unit->count; chunk++) {
        const Fp8Task *task = chunk->task;
        for (int i = FP8_OUT; i <= FP8_OUT_SCALES; i++)
            if (fp8_chunk_writes(chunk, i) &&
                !fp8_region_write(sink, &chunk->regions[i], unit->scratch, error))
                return false;
        const bool last =
            chunk->at.row + chunk->rows == task->rows && chunk->at.col + chunk->cols == task->cols;
        if (last && chunk->scale_pass &&
            !fp8_scale_pass_write(sink, chunk->scale_pass, task->output.weight, error))
            return false;
    }
    return true;
}
