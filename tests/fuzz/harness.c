#include "harness.h"

#include <cJSON.h>
#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "plan/input.h"

enum { MAX_WORDS = 32, MAX_FIXTURE_BYTES = 1 << 16, OPEN_FOLDERS = 16 };

// Set once, by LLVMFuzzerInitialize.
static char scratch[PATH_MAX];

void fuzz_require(bool holds, const char *condition) {
    if (holds)
        return;
    fprintf(stderr, "does not hold: %s\n", condition);
    abort();
}

// NOLINTNEXTLINE(readability-non-const-parameter): libFuzzer's signature
int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc;
    (void)argv;
    REQUIRE(getenv("TMPDIR") && getenv("FUZZ_FIXTURES"));
    snprintf(scratch, sizeof scratch, "%s/XXXXXX", getenv("TMPDIR"));
    // One level down, so that an output beside "." is still private.
    REQUIRE(mkdtemp(scratch) && chdir(scratch) == 0 && mkdir("work", 0700) == 0);
    REQUIRE(chdir("work") == 0 && freopen("/dev/null", "r", stdin));
    return 0;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place) {
    (void)status;
    (void)type;
    const bool is_ours = place->level == 0 || strcmp(path + strlen(scratch), "/work") == 0;
    return is_ours ? 0 : remove(path);
}

void fuzz_clear(void) {
    REQUIRE(nftw(scratch, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS) == 0);
}

void fuzz_write(const char *path, const void *data, size_t size) {
    const char *slash = strrchr(path, '/');
    if (slash) {
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        mkdir(folder, 0700);
    }
    const int file = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    REQUIRE(file >= 0 && write(file, data, size) == (ssize_t)size && close(file) == 0);
}

static void copy_file(const char *to, const char *from) {
    static char data[MAX_FIXTURE_BYTES];
    const int file = open(from, O_RDONLY);
    const ssize_t size = read(file, data, sizeof data);
    REQUIRE(size > 0 && size < MAX_FIXTURE_BYTES && close(file) == 0);
    fuzz_write(to, data, (size_t)size);
}

void fuzz_copy_fixture(const char *path, const char *name) {
    char source[PATH_MAX], from[PATH_MAX], to[PATH_MAX];
    snprintf(source, sizeof source, "%s/%s", getenv("FUZZ_FIXTURES"), name);
    DIR *folder = opendir(source);
    if (!folder) {
        copy_file(path, source);
        return;
    }
    for (const struct dirent *entry; (entry = readdir(folder));) {
        snprintf(from, sizeof from, "%s/%s", source, entry->d_name);
        snprintf(to, sizeof to, "%s/%s", path, entry->d_name);
        if (entry->d_name[0] != '.')
            copy_file(to, from);
    }
    closedir(folder);
}

bool fuzz_parse(const char *path) {
    Fp8Error error = {0};
    Fp8Arena arena = {.error = &error};
    const Fp8ReadOptions options = {.need = FP8_NEED_ALL_DATA};
    Fp8Input input;
    const bool ok = fp8_input_open(&input, &arena, path, &options) &&
                    fp8_model_finish(&input.model) &&
                    fp8_findings_allow(&input.model.findings, FP8_OBSCURED, &error);
    fp8_model_close(&input.model);
    fp8_arena_free(&arena);
    return ok;
}

static bool is_safe_on_a_terminal(const char *text) {
    for (; *text; text++) {
        if (((unsigned char)*text < ' ' && *text != '\n') || *text == '\x7f')
            return false;
    }
    return true;
}

Fp8Status fuzz_run_arguments(int count, const char *const *arguments) {
    Fp8Job *job = fp8_job_create(count, arguments);
    REQUIRE(job != NULL);
    const Fp8Status status = fp8_job_run(job);
    const char *messages = fp8_job_messages(job);
    if (getenv("FUZZ_VERBOSE"))
        fprintf(stderr, "%s: status %d\n%s", count ? arguments[0] : "", status, messages);
    REQUIRE(status == FP8_OK || *messages || *fp8_job_result(job));
    REQUIRE(is_safe_on_a_terminal(messages) && is_safe_on_a_terminal(fp8_job_result(job)));
    const char *text = fp8_job_report(job);
    cJSON *report = cJSON_ParseWithOpts(text, NULL, true);
    REQUIRE(report || !*text);
    cJSON_Delete(report);
    fp8_job_free(job);
    return status;
}

Fp8Status fuzz_run(const char *line) {
    char text[PATH_MAX];
    snprintf(text, sizeof text, "%s --device cpu --threads 1 --memory 256K", line);
    const char *words[MAX_WORDS];
    int count = 0;
    for (char *rest = text; rest && count < MAX_WORDS;)
        words[count++] = strsep(&rest, " ");
    return fuzz_run_arguments(count, words);
}
