// Spells out a checkpoint's tensors: in headers, the index and the config. With many tensors that
// is a good part of the whole run, so these are written side by side.
#include <stdlib.h>

#include "base/checked.h"
#include "base/parallel.h"
#include "container/shards.h"
#include "dialect/metadata.h"
#include "plan/builder.h"

enum { TENSORS_PER_THREAD = 2000 };

// In the order in which their errors count.
enum { CHECK_NAMES, WRITE_INDEX, ANNOUNCE, FIRST_SHARD };

typedef struct {
    const Fp8Builder *builder;
    Fp8Texts *texts;
    size_t first_output;
    Fp8Tensors indexed;
} Headers;

static bool check_names(const Fp8Builder *builder, Fp8Arena *arena) {
    Fp8Names seen = {0};
    for (size_t i = 0; i < builder->written.count; i++) {
        const char *name = builder->written.items[i].name;
        const Fp8Weight *weight = builder->written.items[i].source;
        if (fp8_names_get(&seen, name) || fp8_equal(name, "__metadata__"))
            return FP8_FAIL(arena->error,
                            "the output would have two tensors named %s; rename one, or leave its "
                            "weight wide with --exclude",
                            name) ||
                   FP8_LOCATE(arena->error, fp8_weight_path(weight), weight->name);
        if (!fp8_names_put(&seen, arena, name, name))
            return false;
    }
    return true;
}

static bool announce(const Headers *headers, Fp8Arena *arena) {
    const Fp8Builder *builder = headers->builder;
    return (!builder->contents->checkpoint->config.json ||
            (headers->texts->quantization = fp8_announce_config(arena, &builder->outcome))) &&
           fp8_announce_warnings(&builder->plan->notes, arena, &builder->outcome);
}

static int by_offset(const void *a, const void *b) {
    const uint64_t x = ((const Fp8Extent *)a)->offset;
    const uint64_t y = ((const Fp8Extent *)b)->offset;
    return (x > y) - (x < y);
}

static bool lay_out_shard(Fp8Output *output, Fp8Arena *arena, const Fp8Builder *builder) {
    Fp8Outline *outline = &output->outline;
    output->is_shard = true;
    outline->gzip = builder->request->gzip;
    if ((output->quantized.count &&
         !fp8_metadata_write(&output->file.metadata, arena, &builder->plan->recipe,
                             &output->quantized)) ||
        !output->file.container->lay_out(outline, arena, &output->file))
        return false;
    for (size_t i = 0; i < output->constants.count; i++) {
        const Fp8Constant *constant = &output->constants.items[i];
        if (!FP8_APPEND(arena, outline->literals,
                        (Fp8Extent){constant->tensor->offset, (const uint8_t *)constant->bytes,
                                    constant->tensor->bytes}))
            return false;
    }
    if (output->constants.count)
        qsort(outline->literals.items, outline->literals.count, sizeof(Fp8Extent), by_offset);
    return true;
}

static bool take_step(void *context, size_t step, Fp8Arena *arena) {
    Headers *headers = context;
    const Fp8Builder *builder = headers->builder;
    const Fp8Document *index = &builder->contents->checkpoint->index;
    const bool is_folder = !builder->request->container;
    switch (step) {
    case CHECK_NAMES:
        return check_names(builder, arena);
    case WRITE_INDEX:
        return !is_folder || !index->json ||
               (headers->texts->index = fp8_shards_rewrite_index(arena, index, &headers->indexed));
    case ANNOUNCE:
        return !is_folder || !builder->outcome.quantized.count || announce(headers, arena);
    default:
        return lay_out_shard(
            builder->plan->outputs.items[headers->first_output + step - FIRST_SHARD], arena,
            builder);
    }
}

bool fp8_write_headers(Fp8Texts *texts, const Fp8Builder *builder, size_t first_output) {
    const Fp8Plan *plan = builder->plan;
    Headers headers = {.builder = builder, .texts = texts, .first_output = first_output};
    *texts = (Fp8Texts){0};
    for (size_t i = first_output; i < plan->outputs.count; i++) {
        const Fp8File *file = &plan->outputs.items[i]->file;
        for (size_t k = 0; !file->unlisted && k < file->tensors.count; k++)
            if (!FP8_APPEND(builder->arena, headers.indexed, file->tensors.items[k]))
                return false;
    }
    return fp8_parallel(
        builder->arena, FIRST_SHARD + plan->outputs.count - first_output,
        fp8_min(builder->request->threads, headers.indexed.count / TENSORS_PER_THREAD), take_step,
        &headers);
}
