// The plan fixes the place of every output byte, and the tasks that produce them, from headers,
// options and NVFP4's outer scales. It lives in an arena, and errors go to that arena's record.
#ifndef FP8_PLAN_PLAN_H
#define FP8_PLAN_PLAN_H

#include "dialect/rules.h"
#include "io/digest.h"
#include "plan/input.h"
#include "plan/request.h"

#define FP8_ACTION_LIST(X)        \
    X(COPIED, "copied")           \
    X(DROPPED, "dropped")         \
    X(QUANTIZED, "quantized")     \
    X(REQUANTIZED, "requantized") \
    X(REPACKED, "repacked")       \
    X(DEQUANTIZED, "dequantized") \
    X(CONVERTED, "converted")     \
    X(SWIGLUED, "swiglu")         \
    X(LISTED, "listed")           \
    X(CHECKED, "checked")         \
    X(COMPARED, "compared")       \
    X(MISSING, "missing") X(EXTRA, "extra") X(MISSHAPEN, "misshapen") X(DIFFERS, "differs")

typedef enum {
#define FP8_ACTION_ENUM(name, text) FP8_##name,
    FP8_ACTION_LIST(FP8_ACTION_ENUM)
#undef FP8_ACTION_ENUM
        FP8_ACTION_COUNT
} Fp8Action;

// What becomes of one input weight: a row of the report.
typedef struct {
    const Fp8Weight *weight;
    const Fp8Weight *up; // SwiGLU's second tensor
    size_t checkpoint;
    const char *name; // of the result
    Fp8Shape shape;   // likewise
    Fp8Action action;
    const char *reason; // may be NULL
    Fp8Role role;
    bool must_round; // again, since its partners have other outer scales
    bool left_wide;  // by quantize
    bool by_user;    // a pattern decided, not a default
    const Fp8Dtype *dtype_out;
    uint64_t bytes_out;
    Fp8Stats stats;      // filled by fp8_plan_gather
    bool skipped;        // its output belongs to another part
    bool is_later_slice; // of a weight whose bytes an earlier item counts
} Fp8Item;

// A window of a weight, from this row and column on.
typedef struct {
    const Fp8Weight *weight;
    uint64_t row, col;
} Fp8Operand;

typedef enum {
    FP8_TASK_COPY,
    FP8_TASK_CONVERT,
    FP8_TASK_QUANTIZE,
    FP8_TASK_INVERT, // one scale to its reciprocal
    FP8_TASK_SURVEY,
    FP8_TASK_COMPARE,
    FP8_TASK_COMPARE_BYTES,
} Fp8TaskKind;

typedef enum {
    FP8_PAIRED_APART,
    FP8_PAIRED_BESIDE,      // `second` is the rest of each row of `in`
    FP8_PAIRED_INTERLEAVED, // `in` has two columns for each of the task's
} Fp8Pairing;

typedef struct Fp8Task {
    Fp8TaskKind kind;
    uint64_t rows, cols;
    Fp8Operand in, second, out; // absent ones have no weight
    Fp8Pairing pairing;
    const Fp8Swiglu *swiglu; // may be NULL
    Fp8ScaleRule rule;
    Fp8Overflow overflow;
    float factor; // applied to an input without scales; 0 for none
    bool search, stochastic, refuses_nonfinite;
    bool exact;   // it moves codes or scales, and has no error to report
    bool rereads; // other tasks read the same bytes
    bool endless; // `cols` is only a bound
    uint64_t noise_key;
    // Tasks that share a tensor-wide scale. A task that shares none leads itself.
    struct Fp8Task *leader, *next_partner;
    Fp8Item *item; // may be NULL

    // Filled by the run.
    struct Fp8Survey *survey;
    Fp8Stats stats;
    uint32_t amax_bits;
    uint64_t flagged; // values that a survey found not positive, or bytes that differ
    uint64_t elements_done;
} Fp8Task;

// A tensor whose bytes are known without reading anything.
typedef struct {
    const Fp8Tensor *tensor;
    const char *bytes;
} Fp8Constant;

// A file to write. The checks have one with no container, which only holds their tasks.
typedef struct {
    Fp8File file;
    Fp8Outline outline;
    FP8_LIST(Fp8Task *) tasks;
    Fp8Weights quantized;
    FP8_LIST(Fp8Constant) constants;
    bool is_shard;
    bool skipped; // left to another part
    bool resumed; // finished by an earlier run
    Fp8Digest digest;
    uint64_t fingerprint; // for its record
} Fp8Output;

typedef struct {
    Fp8Recipe recipe; // with the defaults filled in
    FP8_LIST(Fp8Item *) items;
    FP8_LIST(Fp8Output *) outputs;
    Fp8Findings notes;
} Fp8Plan;

bool fp8_plan_conversion(Fp8Plan *plan, Fp8Arena *arena, const Fp8Input *input,
                         Fp8Request *request);

// After a run, adds each task's figures to its item.
void fp8_plan_gather(Fp8Plan *plan);

const char *fp8_action_name(Fp8Action action);

#endif
