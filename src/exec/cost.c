#include "exec/cost.h"

#define CPU_SECONDS_PER_ELEMENT 0.9e-9 // on a Xeon with all threads busy
// A GPU takes 0.25 s to start, up to twice that while all cores compute, and 0.1 s to release.
#define SECONDS_THAT_REPAY_A_GPU 0.5
#define CPU_SECONDS_PER_BYTE_TO_WAIT 1.8e-9 // four times plain quantizing of 16 bits

// Scales of 8 bits leave a search few candidates, and screening rules out most of the others.
static double search_cost(const Fp8Task *task) {
    const Fp8Weight *out = task->output.weight;
    const uint64_t block = out->block.rows * out->block.cols;
    if (fp8_codec(out->scales.format).width == 8)
        return out->scales.format == FP8_E8M0 ? 3 : 7;
    if (task->operands[0].weight->codes.format != FP8_BF16 || fp8_task_delta(task) ||
        !fp8_dtype_is_fp8(fp8_weight_dtype(out)) || block < 64)
        return 35;
    return out->block.rows == out->matrix_rows && out->block.rows > 1
               ? 9
               : 3.3 + 1200.0 / (double)block;
}

// The CPU rounds these by table, in about the time that it takes to hand them to a GPU.
static bool is_tabulated(const Fp8Task *task) {
    const Fp8Weight *out = task->output.weight;
    return task->transform.kind == FP8_TRANSFORM_QUANTIZE && !task->transform.search &&
           !task->transform.stochastic && !task->statistics && !fp8_task_delta(task) &&
           task->operands[0].weight->codes.format == FP8_BF16 && out->codes.format == FP8_E4M3 &&
           out->block.cols >= 1024 && out->block.cols % 64 == 0;
}

// What a GPU would save, against plain quantizing on the CPU.
static double cost_per_element(const Fp8Task *task) {
    if (!fp8_task_converts(task) || is_tabulated(task))
        return 0;
    const Fp8Weight *out = task->output.weight;
    const double search = task->transform.search ? search_cost(task) : 1;
    const double two_levels = out->global ? 0.6 : 0;
    const double feedback = task->statistics ? 12 + task->statistics->moments->span / 48.0 : 0;
    const Fp8Delta *delta = fp8_task_delta(task);
    const double merging = delta ? (0.5 + delta->rank / 24.0) * (1 + (out->global != NULL)) : 0;
    return merging + search + feedback + two_levels + task->transform.stochastic +
           3 * (task->transform.kind == FP8_TRANSFORM_SWIGLU);
}

double fp8_cost_cpu_seconds(const Fp8Task *task) {
    return cost_per_element(task) * (double)(task->rows * task->cols) * CPU_SECONDS_PER_ELEMENT;
}

bool fp8_cost_repays_gpu(double cpu_seconds, unsigned threads) {
    return cpu_seconds / threads > SECONDS_THAT_REPAY_A_GPU;
}

bool fp8_cost_repays_waiting(double cpu_seconds, uint64_t bytes) {
    return cpu_seconds > CPU_SECONDS_PER_BYTE_TO_WAIT * (double)bytes;
}
