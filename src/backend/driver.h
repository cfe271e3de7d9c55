// The part of NVIDIA's driver interface that fp8conv uses, found at run time. It is declared here
// so that the host code builds, and is tested, without the CUDA toolkit.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

typedef void *Fp8Handle; // a context, module, function, stream or event

enum {
    FP8_CUDA_OUT_OF_MEMORY = 2,
    FP8_CUDA_NO_DEVICE = 100,
    FP8_CUDA_INVALID_IMAGE = 200,
    FP8_CUDA_NO_BINARY_FOR_GPU = 209,
    FP8_CUDA_UNSUPPORTED_PTX = 222,
    FP8_CUDA_SCHEDULE_YIELD = 2,
    FP8_CUDA_STREAM_NON_BLOCKING = 1,
    FP8_CUDA_CAPABILITY_MAJOR = 75,
    FP8_CUDA_CAPABILITY_MINOR = 76,
};

// member, symbol, parameters. Each returns 0 or an error code. Device addresses are 64-bit
// integers to the driver, which are passed as pointers are.
// clang-format off
#define FP8_DRIVER_LIST(X)                                                                         \
    X(init, cuInit, (unsigned flags))                                                              \
    X(error_text, cuGetErrorString, (int code, const char **text))                                 \
    X(device_count, cuDeviceGetCount, (int *count))                                                \
    X(device, cuDeviceGet, (int *device, int ordinal))                                             \
    X(device_name, cuDeviceGetName, (char *name, int size, int device))                            \
    X(device_attribute, cuDeviceGetAttribute, (int *value, int attribute, int device))             \
    X(context_create, cuCtxCreate_v2, (Fp8Handle *context, unsigned flags, int device))            \
    X(context_destroy, cuCtxDestroy_v2, (Fp8Handle context))                                       \
    X(context_use, cuCtxSetCurrent, (Fp8Handle context))                                           \
    X(module_load, cuModuleLoadData, (Fp8Handle *module, const void *image))                       \
    X(module_function, cuModuleGetFunction,                                                        \
      (Fp8Handle *function, Fp8Handle module, const char *name))                                   \
    X(device_alloc, cuMemAlloc_v2, (void **address, size_t bytes))                                 \
    X(device_free, cuMemFree_v2, (void *address))                                                  \
    X(host_alloc, cuMemHostAlloc, (void **address, size_t bytes, unsigned flags))                  \
    X(host_free, cuMemFreeHost, (void *address))                                                   \
    X(host_pin, cuMemHostRegister_v2, (void *address, size_t bytes, unsigned flags))               \
    X(host_unpin, cuMemHostUnregister, (void *address))                                            \
    X(copy_in, cuMemcpyHtoDAsync_v2, (void *to, const void *from, size_t bytes, Fp8Handle stream)) \
    X(copy_out, cuMemcpyDtoHAsync_v2,                                                              \
      (void *to, const void *from, size_t bytes, Fp8Handle stream))                                \
    X(copy_within, cuMemcpyDtoDAsync_v2,                                                           \
      (void *to, const void *from, size_t bytes, Fp8Handle stream))                                \
    X(fill, cuMemsetD8Async, (void *to, unsigned char byte, size_t bytes, Fp8Handle stream))       \
    X(stream_create, cuStreamCreate, (Fp8Handle *stream, unsigned flags))                          \
    X(stream_destroy, cuStreamDestroy_v2, (Fp8Handle stream))                                      \
    X(stream_wait, cuStreamSynchronize, (Fp8Handle stream))                                        \
    X(event_create, cuEventCreate, (Fp8Handle *event, unsigned flags))                             \
    X(event_destroy, cuEventDestroy_v2, (Fp8Handle event))                                         \
    X(event_record, cuEventRecord, (Fp8Handle event, Fp8Handle stream))                            \
    X(event_elapsed, cuEventElapsedTime, (float *milliseconds, Fp8Handle start, Fp8Handle end))    \
    X(launch, cuLaunchKernel,                                                                      \
      (Fp8Handle function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,    \
       unsigned block_y, unsigned block_z, unsigned shared_bytes, Fp8Handle stream,                \
       void **arguments, void **extra))
// clang-format on

typedef struct {
// NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator
#define FP8_DRIVER_MEMBER(member, symbol, parameters) int(*member) parameters;
    FP8_DRIVER_LIST(FP8_DRIVER_MEMBER)
#undef FP8_DRIVER_MEMBER
} Fp8Driver;

// The library stays loaded, since it runs threads of its own.
bool fp8_driver_load(Fp8Driver *driver, Fp8Error *error);

// True if `code` is 0. `action` completes "the GPU could not ...".
bool fp8_driver_check(const Fp8Driver *driver, int code, const char *action, Fp8Error *error);
