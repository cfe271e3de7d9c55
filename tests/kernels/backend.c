#include "tests/kernels/backend.h"

#include <stdlib.h>

bool backend_open(Backend *backend, const char *name, size_t bytes, Fp8Error *error) {
    const bool on_gpu = strcmp(name, "cuda") == 0;
    *backend = (Backend){.bytes = bytes};
    if (!(on_gpu ? fp8_gpu_open(&backend->gpu, 0, error)
                 : fp8_cpu_named(&backend->cpu, name, error)))
        return false;
    backend->buffer = aligned_alloc(4096, bytes);
    if (!backend->buffer)
        return FP8_FAIL_MEMORY(error);
    return !on_gpu || fp8_gpu_attach(&backend->slot, backend->gpu, backend->buffer, bytes, error);
}

void backend_close(Backend *backend) {
    fp8_gpu_discard(&backend->statistics, backend->gpu);
    fp8_gpu_discard(&backend->factors, backend->gpu);
    fp8_gpu_detach(backend->slot);
    fp8_gpu_close(backend->gpu);
    free(backend->buffer);
    *backend = (Backend){0};
}

Room backend_room(const Backend *backend) {
    return (Room){backend->buffer, backend->buffer + backend->bytes / 2};
}

bool backend_upload_side_data(Fp8OpList *list, Backend *backend, Fp8Error *error) {
    const Fp8Op *op = list->ops;
    const Fp8Statistics *own = &op->statistics;
    const Fp8LowRank *update = &op->update;
    const bool ok =
        (!own->data || fp8_gpu_upload(&backend->statistics, backend->slot, own->data,
                                      fp8_statistics_bytes(own->cols, own->span), error)) &&
        (!update->data ||
         fp8_gpu_upload(&backend->factors, backend->slot, update->data,
                        (update->ups + (uint64_t)op->rows * update->rank) * sizeof(float), error));
    list->statistics = backend->statistics.device;
    list->factors = (const float *)backend->factors.device;
    return ok;
}

bool backend_run(Backend *backend, Fp8OpResult *results, const Fp8Op *ops, size_t count, Room room,
                 Fp8Error *error) {
    const Room start = backend_room(backend);
    if (room.in > start.out || room.out > backend->buffer + backend->bytes)
        return FP8_FAIL(error, "the samples do not fit the buffer");
    memset(start.out, POISON, (size_t)(room.out - start.out));
    memset(results, 0, count * sizeof *results);
    if (!backend->gpu) {
        for (size_t i = 0; i < count; i++)
            backend->cpu.run(&results[i], &ops[i]);
        return true;
    }
    // The copy in takes the poison along.
    Fp8OpList list = {.ops = ops,
                      .results = results,
                      .count = count,
                      .in_bytes = (size_t)(room.out - start.in),
                      .out_offset = backend->bytes / 2,
                      .out_bytes = (size_t)(room.out - start.out)};
    Fp8GpuSeconds seconds = {0};
    return backend_upload_side_data(&list, backend, error) &&
           fp8_gpu_run(backend->slot, &seconds, &list, error);
}
