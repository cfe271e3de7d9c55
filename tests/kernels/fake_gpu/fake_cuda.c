// A stand-in for libcuda.so.1 that computes with the CPU kernels; put its folder in
// LD_LIBRARY_PATH. Device memory is separate from the host's, so a missing copy shows.
//   FAKE_CUDA_DEVICES=N        how many GPUs there are (2)
//   FAKE_CUDA_CAPABILITY=N     their compute capability, times ten (90)
//   FAKE_CUDA_MEMORY=BYTES     what each can allocate (no limit)
//   FAKE_CUDA_START_MS=N       how long starting takes (0)
//   FAKE_CUDA_CONNECTIONS=N    starting fails unless the process asks for this many work queues
//   FAKE_CUDA_FAIL=CALL[:N]    this call, as in cuLaunchKernel, fails after N successes (0)
//   FAKE_CUDA_DECLINE=1        fast kernels decline everything
//   FAKE_CUDA_LOG=PATH         gains a line "DEVICE KERNEL REGIONS" for each launch
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "backend/cpu.h"
#include "backend/driver.h"
#include "backend/launch.h"

#define DECLARE(member, symbol, parameters) \
    __attribute__((visibility("default"))) int symbol parameters;
FP8_DRIVER_LIST(DECLARE)

enum { MOST_DEVICES = 8, INVALID_VALUE = 1, INVALID_CONTEXT = 201, LAUNCH_FAILED = 719 };

typedef struct {
    _Atomic long allocated_bytes;
} Device;

// Precedes each allocation, and keeps it aligned.
typedef union {
    struct {
        Device *device;
        long bytes;
    };
    char padding[256];
} Header;

static Device devices[MOST_DEVICES];
static _Thread_local Device *current;
static _Atomic long calls_to_failing;

static long setting(const char *name, long otherwise) {
    const char *text = getenv(name);
    return text ? strtol(text, NULL, 10) : otherwise;
}

static int injected_failure(const char *call) {
    const char *failing = getenv("FAKE_CUDA_FAIL");
    const size_t length = strcspn(call, "_");
    if (!failing || strcspn(failing, ":") != length || strncmp(failing, call, length) != 0)
        return 0;
    const long successes = failing[length] ? strtol(failing + length + 1, NULL, 10) : 0;
    return calls_to_failing++ < successes ? 0 : LAUNCH_FAILED;
}

static int status_in_context(const char *call) {
    return current ? injected_failure(call) : INVALID_CONTEXT;
}

static int copy(const char *call, void *to, const void *from, size_t bytes) {
    const int code = status_in_context(call);
    if (!code)
        memcpy(to, from, bytes);
    return code;
}

// Real allocations, so that the sanitizers see leaks.
static int allocate(const char *call, void **address, size_t bytes) {
    const int code = status_in_context(call);
    return code                                             ? code
           : posix_memalign(address, sizeof(Header), bytes) ? FP8_CUDA_OUT_OF_MEMORY
                                                            : 0;
}

static int release(void *address) {
    free(address);
    return 0;
}

static void run_region(const Fp8Kernel *kernel, const Fp8Launch *launch,
                       const Fp8LaunchRegion *region) {
    Fp8Op op = launch->op;
    Fp8OpResult result = {0};
    Fp8Cpu cpu;
    Fp8Error error;
    fp8_region_apply(&op, region);
    if (kernel->walk == FP8_WALK_UNITS || kernel->walk == FP8_WALK_FRAGMENTS ||
        kernel->walk == FP8_WALK_FEEDBACK)
        op.kind = FP8_OP_CONVERT;
    if (kernel->walk >= FP8_WALK_FRAGMENTS && setting("FAKE_CUDA_DECLINE", 0)) {
        region->totals->declined = 1;
        return;
    }
    fp8_cpu_named(&cpu, NULL, &error);
    cpu.run(&result, &op);
    if (kernel->walk == FP8_WALK_SCALES)
        return;
    region->totals->amax_bits = result.amax_bits;
    Fp8DeviceSumsPart *part = &region->totals->parts[FP8_TOTALS_PARTS - 1];
    part->error_squares += result.stats.error_squares;
    part->signal_squares += result.stats.signal_squares;
    memcpy(&part->max_error_bits, &result.stats.max_error, sizeof part->max_error_bits);
    part->saturated += result.stats.saturated;
    part->underflowed += result.stats.underflowed;
    part->nonfinite += result.stats.nonfinite;
    part->output_error_squares += result.stats.output_error_squares;
    part->output_signal_squares += result.stats.output_signal_squares;
    for (int i = 0; i < FP8_MAX_CANDIDATES; i++)
        region->totals->candidate_errors[i] += result.candidate_errors[i];
}

// The driver's signatures have parameters that a stand-in has no use for.
#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters, readability-identifier-naming)

int cuInit(unsigned flags) {
    const long connections = setting("CUDA_DEVICE_MAX_CONNECTIONS", 0);
    if (setting("FAKE_CUDA_CONNECTIONS", connections) != connections)
        return INVALID_VALUE;
    calls_to_failing = 0;
    usleep((useconds_t)(1000 * setting("FAKE_CUDA_START_MS", 0)));
    return setting("FAKE_CUDA_DEVICES", 2) ? injected_failure(__func__) : FP8_CUDA_NO_DEVICE;
}

int cuGetErrorString(int code, const char **text) {
    *text = code == FP8_CUDA_OUT_OF_MEMORY ? "out of memory"
            : code == FP8_CUDA_NO_DEVICE   ? "no CUDA-capable device is detected"
            : code == LAUNCH_FAILED        ? "unspecified launch failure"
                                           : "invalid use of the driver";
    return 0;
}

int cuDeviceGetCount(int *count) {
    *count = (int)setting("FAKE_CUDA_DEVICES", 2);
    return *count > MOST_DEVICES ? INVALID_VALUE : injected_failure(__func__);
}

int cuDeviceGet(int *device, int ordinal) {
    *device = ordinal;
    return injected_failure(__func__);
}

int cuDeviceGetName(char *name, int size, int device) {
    (void)snprintf(name, (size_t)size, "Fake GPU %d", device);
    return injected_failure(__func__);
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    const int capability = (int)setting("FAKE_CUDA_CAPABILITY", 90);
    *value = attribute == FP8_CUDA_CAPABILITY_MAJOR ? capability / 10 : capability % 10;
    return injected_failure(__func__);
}

int cuCtxCreate_v2(Fp8Handle *context, unsigned flags, int device) {
    const int code = injected_failure(__func__);
    *context = current = code ? NULL : &devices[device];
    return code;
}

int cuCtxDestroy_v2(Fp8Handle context) {
    return 0;
}

int cuCtxSetCurrent(Fp8Handle context) {
    current = context;
    return injected_failure(__func__);
}

int cuModuleLoadData(Fp8Handle *module, const void *image) {
    *module = current;
    return status_in_context(__func__);
}

int cuModuleGetFunction(Fp8Handle *function, Fp8Handle module, const char *name) {
    for (const Fp8Kernel *kernel = fp8_kernels; kernel < fp8_kernels + FP8_KERNEL_COUNT; kernel++)
        if (strcmp(kernel->name, name) == 0) {
            *function = (Fp8Handle)kernel;
            return status_in_context(__func__);
        }
    return INVALID_VALUE;
}

int cuMemAlloc_v2(void **address, size_t bytes) {
    void *memory = NULL;
    const int code = allocate(__func__, &memory, sizeof(Header) + bytes);
    if (code)
        return code;
    Header *header = memory;
    header->device = current;
    header->bytes = (long)bytes;
    const long before = atomic_fetch_add(&current->allocated_bytes, header->bytes);
    if (before + header->bytes > setting("FAKE_CUDA_MEMORY", INT64_MAX)) {
        cuMemFree_v2(header + 1);
        return FP8_CUDA_OUT_OF_MEMORY;
    }
    *address = memset(header + 1, 0xA5, bytes);
    return 0;
}

int cuMemFree_v2(void *address) {
    Header *header = (Header *)address - 1;
    header->device->allocated_bytes -= header->bytes;
    return release(header);
}

int cuMemHostAlloc(void **address, size_t bytes, unsigned flags) {
    return allocate(__func__, address, bytes);
}

int cuMemFreeHost(void *address) {
    return release(address);
}

int cuMemHostRegister_v2(void *address, size_t bytes, unsigned flags) {
    return status_in_context(__func__);
}

int cuMemHostUnregister(void *address) {
    return 0;
}

int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes, Fp8Handle stream) {
    return copy(__func__, to, from, bytes);
}

int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes, Fp8Handle stream) {
    return copy(__func__, to, from, bytes);
}

int cuMemcpyDtoDAsync_v2(void *to, const void *from, size_t bytes, Fp8Handle stream) {
    return copy(__func__, to, from, bytes);
}

int cuMemsetD8Async(void *to, unsigned char byte, size_t bytes, Fp8Handle stream) {
    memset(to, byte, bytes);
    return status_in_context(__func__);
}

// A stream remembers its device.
int cuStreamCreate(Fp8Handle *stream, unsigned flags) {
    const int code = allocate(__func__, stream, sizeof(void *));
    if (!code)
        *(Device **)*stream = current;
    return code;
}

int cuStreamDestroy_v2(Fp8Handle stream) {
    return release(stream);
}

int cuStreamSynchronize(Fp8Handle stream) {
    return status_in_context(__func__);
}

int cuEventCreate(Fp8Handle *event, unsigned flags) {
    return allocate(__func__, event, 1);
}

int cuEventDestroy_v2(Fp8Handle event) {
    return release(event);
}

int cuEventRecord(Fp8Handle event, Fp8Handle stream) {
    return status_in_context(__func__);
}

int cuEventElapsedTime(float *milliseconds, Fp8Handle start, Fp8Handle end) {
    *milliseconds = 0.01F;
    return status_in_context(__func__);
}

int cuLaunchKernel(Fp8Handle function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   Fp8Handle stream, void **arguments, void **extra) {
    const Fp8Kernel *kernel = function;
    const Fp8Launch *launch = arguments[0];
    const int code = status_in_context(__func__);
    if (code)
        return code;
    if (*(Device **)stream != current || !grid_x || !grid_y || !block_x ||
        block_x > FP8_MAX_THREADS)
        return INVALID_VALUE;
    for (unsigned i = 0; i < grid_y; i++)
        run_region(kernel, launch, &launch->regions[i]);
    const char *path = getenv("FAKE_CUDA_LOG");
    FILE *log = path ? fopen(path, "a") : NULL;
    if (log) {
        (void)fprintf(log, "%td %s %u\n", current - devices, kernel->name, grid_y);
        (void)fclose(log);
    }
    return 0;
}

// NOLINTEND(misc-unused-parameters, readability-identifier-naming)
