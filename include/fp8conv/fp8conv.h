// libfp8conv: everything the fp8conv command does, for use inside another program.
// A job is described by the command's own arguments, so fp8conv(1) is the reference here too.
#ifndef FP8CONV_FP8CONV_H
#define FP8CONV_FP8CONV_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(__GNUC__)
#define FP8_PUBLIC __attribute__((visibility("default")))
#else
#define FP8_PUBLIC
#endif

// The values are the command's exit statuses.
typedef enum {
    FP8_OK = 0,
    FP8_FAILED = 1,
    FP8_MISUSE = 2,
    FP8_CHECK_FAILED = 3,
} Fp8Status;

typedef struct Fp8Job Fp8Job;

// Called a few times a second from the thread inside fp8_job_run. Each input, and each pass over
// one, starts again at 0 bytes. `total_bytes` is 0 if unknown.
typedef void Fp8Progress(void *context, uint64_t done_bytes, uint64_t total_bytes);

FP8_PUBLIC const char *fp8_version(void);

// Optional. Sets environment variables that make CUDA start sooner, unless they are set already,
// and handles SIGBUS, unless the process does, so that input can be mapped and not copied.
// Call it while the process has one thread, and not if the process uses CUDA itself.
FP8_PUBLIC void fp8_prepare_process(void);

// `arguments` start at the command, as in {"quantize", "model", "-o", "out"}, and are copied.
// Returns NULL only if memory ran out; fp8_job_run reports wrong arguments.
FP8_PUBLIC Fp8Job *fp8_job_create(int count, const char *const *arguments);

// The callback is not used under -q.
FP8_PUBLIC void fp8_job_set_progress(Fp8Job *job, Fp8Progress *callback, void *context);

// Call once. Prints nothing; stdin and stdout are used only where the arguments name "-".
// A caller that writes to a pipe should ignore SIGPIPE. The caller's locale, floating-point modes
// and CUDA contexts have no effect on the job, and are left as they were.
FP8_PUBLIC Fp8Status fp8_job_run(Fp8Job *job);

// Row-major and without gaps.
typedef struct {
    void *data;
    const char *dtype; // a name that fp8conv(1) uses, such as "bf16", "e4m3" or "u8"
    uint32_t rank;
    uint64_t shape[12];
} Fp8Array;

// In place of fp8_job_run: "quantize" makes the other arrays from `values`, and "dequantize" makes
// `values` from them. They have the types, shapes and bytes that the command stores for one tensor.
// The job names no files. Both commands take --format, --scale, --device, --threads and --memory;
// quantize also takes --scale-type, --search, --round, --seed and --nonfinite.
//
// If the first output has no dtype, the job computes nothing, and fills in each output's dtype (a
// constant string), rank and shape. Allocate them, and run a second job. `global_scale` has no
// dtype unless the format has such a scale. `values` comes out as f32, with all the columns that
// the codes' bytes hold: another wide type will do, and packed rows may have had fewer columns.
// No argument is NULL, inputs are not written to, and no arrays overlap.
FP8_PUBLIC Fp8Status fp8_job_run_arrays(Fp8Job *job, Fp8Array *values, Fp8Array *codes,
                                        Fp8Array *scales, Fp8Array *global_scale);

// Makes fp8_job_run remove what is unfinished and fail. Safe in a signal handler or on another
// thread. `signal_number` is named in the report; pass 0 if there is none.
FP8_PUBLIC void fp8_job_cancel(Fp8Job *job, int signal_number);

// After fp8_job_run. The strings are never NULL, may be empty, and belong to the job.
FP8_PUBLIC const char *fp8_job_result(const Fp8Job *job);   // what the command puts on stdout
FP8_PUBLIC const char *fp8_job_messages(const Fp8Job *job); // and on stderr
FP8_PUBLIC const char *fp8_job_report(Fp8Job *job);         // JSON

// Accepts NULL.
FP8_PUBLIC void fp8_job_free(Fp8Job *job);

#ifdef __cplusplus
}
#endif

#endif
