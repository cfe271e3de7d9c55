#include "backend/device.h"

#include <stdlib.h>

enum { OLDEST_CAPABILITY = 75 };

bool fp8_gpu_is_built(void) {
    return fp8_gpu_image[0] != 0;
}

void fp8_gpu_prepare_environment(void) {
    // Each of the driver's work queues takes time to create and destroy, and two fill the bus.
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "2", 0);
}

static bool choose_fp8_path(Fp8Gpu *gpu, Fp8Error *error) {
    const char *path = getenv("FP8CONV_CUDA_FP8");
    gpu->hardware_fp8 = !path || !*path || strcmp(path, "hardware") == 0;
    return gpu->hardware_fp8 || strcmp(path, "software") == 0 ||
           FP8_FAIL_USAGE(error, "FP8CONV_CUDA_FP8=%s is unknown; use hardware or software", path);
}

static bool find_device(Fp8Gpu *gpu, int ordinal, Fp8Error *error) {
    const Fp8Driver *driver = &gpu->driver;
    int count = 0;
    int major = 0;
    int minor = 0;
    int code = driver->init(0);
    code = code ? code : driver->device_count(&count);
    if (!fp8_driver_check(driver, code, "be found", error))
        return false;
    if (ordinal < 0 || ordinal >= count)
        return FP8_FAIL(error,
                        "there is no GPU cuda:%d: this machine has %d, numbered from 0; name one "
                        "of those, or use --device cpu",
                        ordinal, count);
    code = driver->device(&gpu->device, ordinal);
    code = code ? code : driver->device_name(gpu->name, sizeof gpu->name, gpu->device);
    code = code ? code : driver->device_attribute(&major, FP8_CUDA_CAPABILITY_MAJOR, gpu->device);
    code = code ? code : driver->device_attribute(&minor, FP8_CUDA_CAPABILITY_MINOR, gpu->device);
    if (!fp8_driver_check(driver, code, "be identified", error))
        return false;
    return 10 * major + minor >= OLDEST_CAPABILITY ||
           FP8_FAIL(error,
                    "the %s is too old: its compute capability is %d.%d and 7.5 is needed; use "
                    "--device cpu",
                    gpu->name, major, minor);
}

static bool start(Fp8Gpu *gpu, Fp8Error *error) {
    const Fp8Driver *driver = &gpu->driver;
    // Waits are too short to sleep through, but their cores may have reading or writing to do.
    // The context is our own, since the device's primary one may be a host program's.
    const int code = driver->context_create(&gpu->context, FP8_CUDA_SCHEDULE_YIELD, gpu->device);
    return fp8_driver_check(driver, code, "start", error) &&
           fp8_driver_check(driver, driver->module_load(&gpu->module, fp8_gpu_image),
                            "load its kernels", error);
}

bool fp8_gpu_open(Fp8Gpu **gpu, int ordinal, Fp8Error *error) {
    *gpu = NULL;
    if (!fp8_gpu_is_built())
        return FP8_FAIL(
            error,
            "this fp8conv was built without CUDA; use --device cpu, or build it "
            "with nvcc and -Dcuda=enabled (for scripts/run, put that in FP8CONV_MESON_OPTIONS)");
    Fp8Gpu *opened = calloc(1, sizeof *opened);
    if (!opened)
        return FP8_FAIL_MEMORY(error);
    if (!choose_fp8_path(opened, error) || !fp8_driver_load(&opened->driver, error) ||
        !find_device(opened, ordinal, error) || !start(opened, error)) {
        fp8_gpu_close(opened);
        return false;
    }
    *gpu = opened;
    return true;
}

const char *fp8_gpu_name(const Fp8Gpu *gpu) {
    return gpu->name;
}

uint64_t fp8_gpu_peak_bytes(const Fp8Gpu *gpu) {
    return gpu->peak_bytes;
}

void fp8_gpu_count_bytes(Fp8Gpu *gpu, int64_t change) {
    const uint64_t held = atomic_fetch_add(&gpu->held_bytes, (uint64_t)change) + (uint64_t)change;
    uint64_t peak = gpu->peak_bytes;
    while (peak < held && !atomic_compare_exchange_weak(&gpu->peak_bytes, &peak, held)) {
    }
}

int fp8_gpu_function(Fp8Handle *function, Fp8Gpu *gpu, uint32_t kernel) {
    *function = gpu->functions[kernel];
    if (*function)
        return 0;
    const int code = gpu->driver.module_function(function, gpu->module, fp8_kernels[kernel].name);
    if (code == 0)
        gpu->functions[kernel] = *function;
    return code;
}

void fp8_gpu_close(Fp8Gpu *gpu) {
    if (!gpu)
        return;
    if (gpu->context)
        gpu->driver.context_destroy(gpu->context);
    free(gpu);
}
