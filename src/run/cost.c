#include "run/cost.h"

#include "run/pace.h"

#define CPU_SECONDS_PER_ELEMENT 0.9e-9
#define TRIAL_SECONDS_PER_ELEMENT 0.65e-9 // just below what trials give where the above holds
#define SECONDS_THAT_REPAY_A_GPU 0.5
#define SECONDS_BEYOND_DOUBT 2.0
#define CPU_SECONDS_PER_BYTE_TO_WAIT 1.8e-9 // four times plain quantizing of 16 bits

// Against plain quantizing, on the CPU.
static double cost_per_element(const Fp8Task *task) {
    if (task->kind != FP8_TASK_CONVERT && task->kind != FP8_TASK_QUANTIZE)
        return 0;
    // Scales of 8 bits leave a search few candidates.
    const double search = !task->search                                           ? 1
                          : fp8_codec(task->out.weight->scales.format).width == 8 ? 7
                                                                                  : 35;
    const double two_levels = task->out.weight->outer.tensor ? 0.6 : 0;
    return search + two_levels + task->stochastic + 3 * (task->swiglu != NULL);
}

double fp8_cost_cpu_seconds(const Fp8Task *task) {
    return cost_per_element(task) * (double)(task->rows * task->cols) * CPU_SECONDS_PER_ELEMENT;
}

bool fp8_cost_repays_gpu(Fp8Cores *cores, double cpu_seconds) {
    const double seconds = cpu_seconds / cores->threads;
    // A trial is too short to be precise, so it only ever speaks against the GPU.
    if (seconds <= SECONDS_THAT_REPAY_A_GPU || seconds > SECONDS_BEYOND_DOUBT)
        return seconds > SECONDS_THAT_REPAY_A_GPU;
    if (cores->seconds_per_element == 0)
        cores->seconds_per_element = fp8_pace_seconds_per_element(cores->cpu, cores->threads);
    return seconds * cores->seconds_per_element / TRIAL_SECONDS_PER_ELEMENT >
           SECONDS_THAT_REPAY_A_GPU;
}

bool fp8_cost_repays_waiting(double cpu_seconds, uint64_t bytes) {
    return cpu_seconds > CPU_SECONDS_PER_BYTE_TO_WAIT * (double)bytes;
}
