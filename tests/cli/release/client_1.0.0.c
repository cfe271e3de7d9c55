// A program as a user of release 1.0.0 could have written it, so it must never need a change.
// Usage: client MODEL. Leaves the folder "out" and client.report.json, and prints only failures.
#include <fp8conv/fp8conv.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define CREATE_JOB(...)                                                        \
    fp8_job_create(sizeof(const char *[]){__VA_ARGS__} / sizeof(const char *), \
                   (const char *[]){__VA_ARGS__})

typedef struct {
    uint64_t calls, done_bytes, total_bytes;
} Progress;

static int failures;

static void expect(int holds, const char *condition, int line) {
    if (!holds) {
        fprintf(stderr, "line %d: expected %s\n", line, condition);
        failures++;
    }
}

static void note_progress(void *context, uint64_t done_bytes, uint64_t total_bytes) {
    Progress *progress = context;
    *progress = (Progress){progress->calls + 1, done_bytes, total_bytes};
}

static void save(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    EXPECT(file != NULL);
    if (file) {
        EXPECT(fputs(text, file) >= 0);
        EXPECT(fclose(file) == 0);
    }
}

static void quantize(const char *model) {
    char output[] = "out";
    Progress progress = {0};
    Fp8Job *job = CREATE_JOB("quantize", model, "-o", output, "--no-report");
    output[0] = 'X'; // the job has its own copy
    fp8_job_set_progress(job, note_progress, &progress);
    EXPECT(fp8_job_run(job) == FP8_OK);
    EXPECT(progress.done_bytes > 0 && progress.done_bytes <= progress.total_bytes);
    EXPECT(*fp8_job_result(job) == '\0');
    EXPECT(*fp8_job_messages(job) != '\0');
    save("client.report.json", fp8_job_report(job));
    fp8_job_free(job);
}

static void compare_quietly(const char *model) {
    Progress progress = {0};
    Fp8Job *job = CREATE_JOB("compare", model, "out", "--json", "-q");
    fp8_job_set_progress(job, note_progress, &progress);
    EXPECT(fp8_job_run(job) == FP8_OK);
    EXPECT(progress.calls == 0);
    EXPECT(strstr(fp8_job_result(job), "\"rel_l2\"") != NULL);
    EXPECT(*fp8_job_messages(job) == '\0');
    fp8_job_free(job);
}

static void ask_version(void) {
    Fp8Job *job = CREATE_JOB("--version");
    EXPECT(fp8_job_run(job) == FP8_OK);
    EXPECT(*fp8_version() && strstr(fp8_job_result(job), fp8_version()));
    fp8_job_free(job);
}

static void expect_failure(Fp8Job *job, Fp8Status status, const char *reported) {
    EXPECT(fp8_job_run(job) == status);
    EXPECT(*fp8_job_messages(job) != '\0');
    EXPECT(strstr(fp8_job_report(job), reported) != NULL);
    fp8_job_free(job);
}

static void cancel(const char *model, int signal_number, const char *reported) {
    Fp8Job *job = CREATE_JOB("quantize", model, "-o", "cancelled", "--no-report");
    fp8_job_cancel(job, signal_number);
    expect_failure(job, FP8_FAILED, reported);
}

int main(int count, char **arguments) {
    if (count != 2)
        return 2;
    const char *model = arguments[1];
    fp8_prepare_process();
    ask_version();
    quantize(model);
    compare_quietly(model);
    expect_failure(CREATE_JOB("inspect", "absent"), FP8_FAILED, "\"failed\"");
    expect_failure(CREATE_JOB("quantize", "--format", "e9m9"), FP8_MISUSE, "\"failed\"");
    expect_failure(CREATE_JOB("compare", model, "out", "--max-error", "0"), FP8_CHECK_FAILED,
                   "\"over_budget\"");
    cancel(model, 0, "\"failed\"");
    cancel(model, SIGTERM, "SIGTERM");
    fp8_job_free(NULL);
    return failures != 0;
}
