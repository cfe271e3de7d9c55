#include "backend/driver.h"

#include <dlfcn.h>
#include <string.h>

static bool find(void *member, void *library, const char *symbol, Fp8Error *error) {
    void *address = dlsym(library, symbol);
    memcpy(member, &address, sizeof address);
    return address ||
           FP8_FAIL(error, "the NVIDIA driver lacks %s; update it, or use --device cpu", symbol);
}

bool fp8_driver_load(Fp8Driver *driver, Fp8Error *error) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return FP8_FAIL(error, "no NVIDIA driver was found (%s); install one, or use --device cpu",
                        dlerror());
#define FIND(member, symbol, parameters) find(&driver->member, library, #symbol, error) &&
    return FP8_DRIVER_LIST(FIND) true;
#undef FIND
}

static const char *remedy(int code) {
    switch (code) {
    case FP8_CUDA_OUT_OF_MEMORY:
        return "free some of its memory, lower --memory or --threads";
    case FP8_CUDA_NO_DEVICE:
        return "check nvidia-smi and CUDA_VISIBLE_DEVICES";
    case FP8_CUDA_NO_BINARY_FOR_GPU:
        return "build fp8conv again with this GPU in -Dgpu_archs";
    case FP8_CUDA_INVALID_IMAGE:
    case FP8_CUDA_UNSUPPORTED_PTX:
        return "update the NVIDIA driver, build fp8conv with an nvcc no newer than it";
    default:
        return "check it with nvidia-smi";
    }
}

bool fp8_driver_check(const Fp8Driver *driver, int code, const char *action, Fp8Error *error) {
    const char *text = NULL;
    if (code == 0)
        return true;
    driver->error_text(code, &text);
    return FP8_FAIL(error, "the GPU could not %s: %s (CUDA error %d); %s, or use --device cpu",
                    action, text ? text : "unknown error", code, remedy(code));
}
