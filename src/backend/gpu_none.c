// Stands in for the GPU back end in a build without nvcc.
#include "backend/gpu.h"

static bool not_built(Fp8Error *error) {
    return FP8_FAIL(error, "this fp8conv was built without CUDA; use --device cpu, or build it "
                           "again where nvcc is installed");
}

bool fp8_gpu_is_built(void) {
    return false;
}

bool fp8_gpu_open(Fp8Gpu **gpu, int ordinal, Fp8Error *error) {
    (void)ordinal;
    *gpu = NULL;
    return not_built(error);
}

const char *fp8_gpu_name(const Fp8Gpu *gpu) {
    (void)gpu;
    return "";
}

uint64_t fp8_gpu_peak_bytes(const Fp8Gpu *gpu) {
    (void)gpu;
    return 0;
}

void fp8_gpu_close(Fp8Gpu *gpu) {
    (void)gpu;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the signature is the real back end's.
bool fp8_gpu_attach(Fp8GpuSlot **slot, Fp8Gpu *gpu, uint8_t *buffer, size_t bytes,
                    Fp8Error *error) {
    (void)gpu, (void)buffer, (void)bytes;
    *slot = NULL;
    return not_built(error);
}

void fp8_gpu_detach(Fp8GpuSlot *slot) {
    (void)slot;
}

bool fp8_gpu_run(Fp8GpuSlot *slot, Fp8GpuSeconds *seconds, const Fp8Batch *batch, Fp8Error *error) {
    (void)slot, (void)seconds, (void)batch;
    return not_built(error);
}
