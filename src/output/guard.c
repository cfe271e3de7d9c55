#include "output/guard.h"

#include <limits.h>
#include <unistd.h>

#include "io/files.h"

static bool check_standard_output(const Fp8Model *input, Fp8Error *error) {
    struct stat status;
    if (isatty(STDOUT_FILENO))
        return FP8_FAIL_TERMINAL(error);
    if (fstat(STDOUT_FILENO, &status) != 0)
        return FP8_FAIL_SYSTEM(error, errno, "cannot write to standard output");
    return !S_ISREG(status.st_mode) || !fp8_model_file_at(input, &status) ||
           FP8_FAIL(error, "standard output is the input file itself; write elsewhere");
}

// Links count by where they lead, and hard links and mounts by what they are.
static bool check_overlap(const char *path, Fp8Arena *arena, const Fp8Model *input) {
    Fp8Error *error = arena->error;
    const char *output = fp8_path_resolve(arena, path);
    const char *root = fp8_path_resolve(arena, input->path);
    struct stat status;
    struct stat folder;
    const bool exists = stat(path, &status) == 0;
    if (!output || !root)
        return false;
    const bool has_folder = input->is_folder && stat(root, &folder) == 0;
    for (const char *above = output; has_folder && strlen(above) > 1;) {
        struct stat other;
        if (stat(above, &other) == 0 && fp8_same_file(&other, &folder))
            return FP8_FAIL(error,
                            "the output %s the input %s, which is never touched; choose another -o",
                            above == output ? "is" : "lies inside", input->path);
        if (!(above = fp8_path_parent(arena, above)))
            return false;
    }
    const Fp8File *same = exists ? fp8_model_file_at(input, &status) : NULL;
    if (same)
        return FP8_FAIL(error,
                        "the output is the input %s, which is never touched; choose another -o",
                        same->path);
    for (size_t i = 0; exists && i < input->opened.count; i++) {
        const Fp8File *file = input->opened.items[i];
        if (!file->source)
            continue;
        const char *real = S_ISDIR(status.st_mode) ? fp8_path_resolve(arena, file->path) : "";
        if (!real)
            return false;
        if (fp8_path_is_within(real, output) || fp8_path_is_within(root, output))
            return FP8_FAIL(
                error,
                "the input %s lies inside the output, and is never touched; choose another -o",
                file->path);
    }
    return true;
}

// The work folder beside the output is emptied too.
bool fp8_guard_spared_file(const Fp8Destination *destination, Fp8Arena *arena, const char *file,
                           const char *kind) {
    const char *path = destination->path;
    struct stat spared;
    struct stat status;
    if (file && fp8_equal(file, "-"))
        file = "/dev/stdin";
    if (!file || stat(file, &spared) != 0)
        return true;
    const char *real = fp8_path_resolve(arena, file);
    const char *output = fp8_path_resolve(arena, path);
    const char *base = output ? fp8_base_name(output) : NULL;
    const char *work =
        base ? fp8_arena_print(arena, "%.*s.%s.partial", (int)(base - output), output, base) : NULL;
    if (!real || !work)
        return false;
    const int found =
        fp8_is_standard_output(path) ? fstat(STDOUT_FILENO, &status) : stat(path, &status);
    const bool is_same = found == 0 && S_ISREG(status.st_mode) && fp8_same_file(&status, &spared);
    return (!is_same && (fp8_is_standard_output(path) || !S_ISREG(spared.st_mode) ||
                         (!fp8_path_is_within(real, output) && !fp8_path_is_within(real, work)))) ||
           FP8_FAIL(arena->error,
                    "the output would replace the %s file %s, which is never touched; "
                    "choose another -o, or move that file",
                    kind, file);
}

// Weights with their config, or nothing that this run would not write again. Subfolders, scripts
// and papers that the input lacks mean that more than a model lives there.
static bool looks_like_model(const char *path, const Fp8Strings *names, Fp8Arena *arena,
                             const Fp8Model *input) {
    bool weights = false;
    bool described = false;
    bool familiar = true;
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->items[i];
        const char *own = fp8_path_join(arena, path, name);
        const char *twin = fp8_path_join(arena, input->path, name);
        struct stat status;
        if (!own || !twin || fp8_equal(name, ".git") ||
            (lstat(own, &status) == 0 && S_ISDIR(status.st_mode) && !fp8_is_folder(twin)))
            return false;
        if (fp8_matches_any(name, "*.py *.ipynb *.sh *.pdf *.tex *.csv") && !fp8_path_exists(twin))
            return false;
        weights |= fp8_has_extension(name, ".safetensors") || fp8_equal(name, "model_index.json");
        described |=
            fp8_matches_any(name, "config.json model_index.json") || fp8_is_index_name(name);
        familiar &= fp8_path_exists(twin);
    }
    return weights && (described || familiar);
}

// The output takes the place of what is there in one rename, so that nobody sees half of it.
static bool check_replaceable(const char *path, Fp8Arena *arena) {
    const char *salvage = fp8_path_join(arena, path, "lost+found");
    const char *output = fp8_path_resolve(arena, path);
    const char *current = fp8_path_resolve(arena, ".");
    if (!salvage || !output || !current)
        return false;
    const bool is_folder = fp8_is_folder(path);
    struct stat status;
    const bool is_link = lstat(path, &status) == 0 && S_ISLNK(status.st_mode);
    if (!is_folder)
        return is_link || !fp8_is_mount_point(path) ||
               FP8_FAIL(arena->error, "it is a mount point, which cannot be replaced; mount its "
                                      "folder instead, or use -o - and redirect");
    if (fp8_is_mount_point(path) || fp8_is_folder(salvage))
        return FP8_FAIL(arena->error,
                        "it is a mount point or a volume's root, which cannot be replaced; give "
                        "-o a new folder inside it");
    return !fp8_path_is_within(current, output) ||
           FP8_FAIL(arena->error,
                    "it is or holds the working directory, and replacing it would leave your shell "
                    "in a deleted folder; give -o a new folder, or run this from outside");
}

static bool check_existing(const Fp8Destination *destination, Fp8Arena *arena,
                           const Fp8OutputOptions *options, const Fp8Model *input) {
    const char *path = destination->path;
    const bool is_folder = fp8_is_folder(path);
    Fp8Strings names = {0};
    if (is_folder && !fp8_folder_list(&names, arena, path))
        return false;
    if (is_folder && destination->container)
        return FP8_FAIL(arena->error,
                        "it is a folder, and the output is one file; choose another -o");
    const bool only_compares = options->resume && !options->force && (!is_folder || names.count);
    if (!only_compares && !check_replaceable(path, arena))
        return false;
    if (names.count && !looks_like_model(path, &names, arena, input))
        return FP8_FAIL(arena->error,
                        "the folder exists and is not a model, or holds more than one does, so "
                        "even -f will not replace it; choose another -o, or remove it yourself");
    if ((!is_folder || names.count) && !options->force && !options->resume && !options->dry_run)
        return FP8_FAIL(arena->error,
                        "the output exists; use -f to replace it, or choose another -o");
    if (is_folder && !options->dry_run && access(path, W_OK) != 0 &&
        (options->force || !names.count))
        return FP8_FAIL_SYSTEM(arena->error, errno, "cannot replace it");
    return true;
}

static bool check_name(const char *path, Fp8Arena *arena, const Fp8OutputOptions *options) {
    const char *longest =
        fp8_arena_join(arena, path, strlen(path), options->has_report ? FP8_REPORT_SUFFIX : "");
    struct stat status;
    if (!longest)
        return false;
    if (strlen(fp8_base_name(longest)) > NAME_MAX ||
        (lstat(path, &status) != 0 && errno == ENAMETOOLONG))
        return FP8_FAIL(arena->error,
                        "the name is too long, with that of its report: the limit is %d bytes, and "
                        "%d for a path; choose a shorter -o",
                        NAME_MAX, PATH_MAX - 1);
    return !options->has_report || !fp8_is_folder(longest) ||
           FP8_FAIL(arena->error, "its report's name is taken by a folder; use --report");
}

bool fp8_guard_destination(const Fp8Destination *destination, Fp8Arena *arena,
                           const Fp8OutputOptions *options, const Fp8Model *input) {
    const char *path = destination->path;
    if (!fp8_guard_spared_file(destination, arena, options->calibration, "calibration"))
        return FP8_LOCATE(arena->error, path, NULL);
    if (fp8_is_standard_output(path))
        return options->dry_run || check_standard_output(input, arena->error);
    return (check_name(path, arena, options) && check_overlap(path, arena, input) &&
            (destination->is_direct || !fp8_path_exists(path) ||
             check_existing(destination, arena, options, input))) ||
           FP8_LOCATE(arena->error, path, NULL);
}
