// Times the kernels that fp8conv runs, through the calls that it makes.
// Usage: bench_kernels [--json] [--gpu | --cpu] [PART_OF_A_ROW'S_NAME]
// GPU rates count bytes read and written, on 2^28 elements. CPU rates count the input of one core,
// with statistics, on a region the size of the tool's.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "backend/device.h"
#include "tests/kernels/backend.h"
#include "tests/kernels/bench_rows.h"

enum { REPEATS = 5, LAUNCHES = 8, GPU_ELEMENTS = 1 << 28, CPU_ELEMENTS = 1 << 20 };

typedef struct {
    bool json, gpu, cpu;
    const char *filter;
} Options;

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double seconds[REPEATS]) {
    qsort(seconds, REPEATS, sizeof *seconds, by_value);
    return seconds[REPEATS / 2];
}

static Fp8Op build_row(Room *room, const BenchRow *row, uint32_t elements) {
    Sample sample = row->sample;
    sample.cols = sample.cols ? sample.cols : 4096;
    sample.rows = elements / sample.cols;
    return build_sample(room, &sample);
}

static uint64_t input_bytes(const Fp8Op *op) {
    return view_bytes(op, &op->in) + view_bytes(op, &op->second);
}

static bool time_copy(double *gb_per_s, const Fp8Driver *driver, Fp8Error *error) {
    const size_t bytes = (size_t)GPU_ELEMENTS * 2;
    double seconds[REPEATS] = {0};
    Fp8Handle events[2] = {NULL, NULL};
    void *memory = NULL;
    int code = driver->device_alloc(&memory, 2 * bytes);
    code = code ? code : driver->fill(memory, POISON, bytes, NULL);
    for (int i = 0; i < 2 && !code; i++)
        code = driver->event_create(&events[i], 0);
    for (int i = 0; i < REPEATS && !code; i++) {
        float milliseconds = 0;
        code = driver->event_record(events[0], NULL);
        for (int k = 0; k < LAUNCHES && !code; k++)
            code = driver->copy_within((char *)memory + bytes, memory, bytes, NULL);
        code = code ? code : driver->event_record(events[1], NULL);
        code = code ? code : driver->stream_wait(NULL);
        code = code ? code : driver->event_elapsed(&milliseconds, events[0], events[1]);
        seconds[i] = milliseconds / 1e3 / LAUNCHES;
    }
    for (int i = 0; i < 2 && events[i]; i++)
        driver->event_destroy(events[i]);
    driver->device_free(memory);
    *gb_per_s = 2e-9 * (double)bytes / median(seconds);
    return fp8_driver_check(driver, code, "copy", error);
}

// Launches follow one another, as the copies do, so that the time to start one is not counted.
static bool time_on_gpu(double *gb_per_s, Backend *gpu, const Fp8Op *op, size_t in_bytes,
                        Fp8Error *error) {
    Fp8Op ops[LAUNCHES];
    Fp8OpResult results[LAUNCHES] = {0};
    double seconds[REPEATS];
    Fp8OpList list = {.ops = ops, .results = results, .count = LAUNCHES};
    for (int k = 0; k < LAUNCHES; k++) {
        ops[k] = *op;
        ops[k].choice.error_margin += k; // equal operations would share a launch
    }
    if (!backend_upload_side_data(&list, gpu, error))
        return false;
    for (int i = -1; i < REPEATS; i++) {
        list.in_bytes = i < 0 ? in_bytes : 0;
        Fp8GpuSeconds stages = {0};
        if (!fp8_gpu_run(gpu->slot, &stages, &list, error))
            return false;
        seconds[i < 0 ? 0 : i] = stages.kernel / LAUNCHES;
    }
    *gb_per_s = 1e-9 * (double)(input_bytes(op) + view_bytes(op, &op->out)) / median(seconds);
    return true;
}

// Multiply-adds a second. The large dies before Hopper have half the lanes.
static double f32_peak(const Fp8Gpu *gpu) {
    enum { KILOHERTZ = 13, PROCESSORS = 16 };
    const int names[] = {KILOHERTZ, PROCESSORS, FP8_CUDA_CAPABILITY_MAJOR,
                         FP8_CUDA_CAPABILITY_MINOR};
    int values[4] = {0};
    for (int i = 0; i < 4; i++)
        (void)gpu->driver.device_attribute(&values[i], names[i], gpu->device);
    return 1e3 * values[0] * values[1] * (values[2] * 10 + values[3] <= 80 ? 64 : 128);
}

// Only those of feedback and of merging count.
static double share_of_peak(const Fp8Gpu *gpu, const Fp8Op *op, double gb_per_s) {
    const double regions = 1e9 * gb_per_s / (double)(input_bytes(op) + view_bytes(op, &op->out));
    const double each = op->statistics.span ? (op->statistics.span - 1) / 2.0 : op->update.rank;
    return regions * op->rows * op->cols * each / fmax(f32_peak(gpu), 1);
}

static bool gpu_table(Backend *gpu, const Options *options, Fp8Error *error) {
    double copy = 0;
    if (!time_copy(&copy, &gpu->gpu->driver, error))
        return false;
    printf(options->json ? "\"gpu\": \"%s\", \"copy_gb_per_s\": %.1f, \"gpu_rows\": ["
                         : "%s: a device copy moves %.0f GB/s\n",
           fp8_gpu_name(gpu->gpu), copy);
    if (!options->json)
        printf("%-40s %6s %8s %7s %16s %9s\n", "", "GB/s", "of copy", "target", "with statistics",
               "f32 peak");
    const char *comma = "";
    for (const BenchRow *row = bench_rows; row->name; row++) {
        if (row->sample.kind >= FP8_OP_SCAN || !strstr(row->name, options->filter))
            continue;
        Room room = backend_room(gpu);
        Fp8Op op = build_row(&room, row, GPU_ELEMENTS / (row->sample.in == FP8_F32 ? 2 : 1));
        double measured = 0;
        double bare = 0;
        if (!time_on_gpu(&measured, gpu, &op, (size_t)(room.in - gpu->buffer), error))
            return false;
        op.measure = false;
        if (!time_on_gpu(&bare, gpu, &op, 0, error))
            return false;
        const double of_peak = share_of_peak(gpu->gpu, &op, measured);
        char target[16];
        (void)snprintf(target, sizeof target, options->json ? "%.2f" : "%.0f%%",
                       options->json ? row->target : 100 * row->target);
        if (options->json)
            printf(
                "%s\n  {\"name\": \"%s\", \"gb_per_s\": %.1f, \"share_of_copy\": %.3f, "
                "\"gb_per_s_with_statistics\": %.1f, \"target\": %s, \"share_of_f32_peak\": %.3f}",
                comma, row->name, bare, bare / copy, measured, row->target ? target : "null",
                of_peak);
        else
            printf("%-40s %6.0f %7.1f%% %7s %9.0f %5.2fx %8.0f%%\n", row->name, bare,
                   100 * bare / copy, row->target ? target : "", measured, bare / measured,
                   100 * of_peak);
        comma = ",";
    }
    printf(options->json ? "],\n" : "\n");
    return true;
}

static bool bench_gpu(const Options *options, Fp8Error *error) {
    Backend gpu = {0};
    const bool opened = options->gpu && backend_open(&gpu, "cuda", (size_t)GPU_ELEMENTS * 9, error);
    const bool ok = opened ? gpu_table(&gpu, options, error) : !gpu.gpu;
    if (!gpu.gpu && options->gpu)
        (void)fprintf(stderr, "bench_kernels: no GPU figures: %s\n", error->message);
    if (!gpu.gpu && options->json)
        printf("\"gpu\": null, \"copy_gb_per_s\": null, \"gpu_rows\": [],\n");
    backend_close(&gpu);
    return ok;
}

// The thread's own time, so that other processes disturb the figures less.
static double thread_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static double time_on_cpu(const Fp8Cpu *cpu, const Fp8Op *op) {
    double seconds[REPEATS];
    for (int i = 0; i < REPEATS; i++) {
        Fp8OpResult result = {0};
        const double start = thread_seconds();
        cpu->run(&result, op);
        seconds[i] = thread_seconds() - start;
    }
    return 1e-9 * (double)input_bytes(op) / median(seconds);
}

static void cpu_row(const Backend *host, const BenchRow *row, bool json) {
    const char *const names[] = {"scalar", "portable", "avx2", "avx512"};
    Room room = backend_room(host);
    const Fp8Op op = build_row(&room, row, CPU_ELEMENTS / (row->sample.search ? 4 : 1));
    double rates[4] = {0};
    double best = 0;
    printf(json ? "\n  {\"name\": \"%s\"" : "%-40s", row->name);
    for (int i = 0; i < 4; i++) {
        Fp8Cpu cpu;
        Fp8Error error = {0};
        char text[16];
        if (fp8_cpu_named(&cpu, names[i], &error))
            rates[i] = time_on_cpu(&cpu, &op);
        best = fmax(best, rates[i]);
        (void)snprintf(text, sizeof text, "%.3f", rates[i]);
        if (json)
            printf(", \"%s\": %s", names[i], rates[i] ? text : "null");
        else
            printf(" %8s", rates[i] ? text : "");
    }
    if (json)
        printf("}");
    else
        printf(" %7.1fx\n", best / rates[0]);
}

static bool bench_cpu(const Options *options, Fp8Error *error) {
    Backend host;
    if (!backend_open(&host, "scalar", (size_t)CPU_ELEMENTS * 20, error))
        return false;
    if (options->json)
        printf("\"cpu_rows\": [");
    else if (options->cpu)
        printf("%-40s %8s %8s %8s %8s %8s\n", "One core, GB/s of input, with statistics", "scalar",
               "portable", "avx2", "avx512", "gain");
    bool first = true;
    for (const BenchRow *row = bench_rows; options->cpu && row->name; row++)
        if (strstr(row->name, options->filter)) {
            printf("%s", options->json && !first ? "," : "");
            cpu_row(&host, row, options->json);
            first = false;
        }
    printf("%s", options->json ? "]}\n" : "");
    backend_close(&host);
    return true;
}

int main(int argc, char **argv) {
    Options options = {.gpu = true, .cpu = true, .filter = ""};
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--json") == 0) {
            options.json = true;
        } else if (strcmp(argv[i], "--gpu") == 0) {
            options.cpu = false;
        } else if (strcmp(argv[i], "--cpu") == 0) {
            options.gpu = false;
        } else if (argv[i][0] != '-') {
            options.filter = argv[i];
        } else {
            (void)fputs("Usage: bench_kernels [--json] [--gpu | --cpu] [PART_OF_A_NAME]\n", stderr);
            return 2;
        }
    }
    Fp8Error error = {0};
    printf("%s", options.json ? "{" : "");
    if (bench_gpu(&options, &error) && bench_cpu(&options, &error))
        return EXIT_SUCCESS;
    (void)fprintf(stderr, "bench_kernels: %s\n", error.message);
    return EXIT_FAILURE;
}
