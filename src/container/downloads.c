#include "container/downloads.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/names.h"
#include "io/files.h"

// What downloaders add to a file's name.
static const struct {
    const char *suffix;
    const char *keeper; // of a list of the pieces still missing; NULL if this file is the data
} suffixes[] = {
    {".aria2", "aria2"}, {".st", "axel"},     {".lftp-pget-status", "lftp"},
    {".incomplete", 0},  {".part", 0},        {".partial", 0},
    {".crdownload", 0},  {".download", 0},    {".opdownload", 0},
    {".filepart", 0},    {".fdmdownload", 0}, {".!qB", 0},
    {".!ut", 0},
};

size_t fp8_download_stem_length(const char *path) {
    const char *name = fp8_base_name(path);
    for (size_t i = 0; i < FP8_COUNT(suffixes); i++) {
        // Alone, .st and .part are extensions like any other.
        if (fp8_ends_with(name, suffixes[i].suffix) && strchr(name, '.') != strrchr(name, '.'))
            return strlen(path) - strlen(suffixes[i].suffix);
    }
    return 0;
}

// Returns the downloader, or NULL.
static const char *find_piece_list(char list[PATH_MAX], const char *path) {
    for (size_t i = 0; i < FP8_COUNT(suffixes); i++) {
        // Only aria2 lists the pieces of a folder, and NAME.st may be a model beside NAME/.
        const char *keeper = suffixes[i].keeper;
        if (keeper && snprintf(list, PATH_MAX, "%s%s", path, suffixes[i].suffix) < PATH_MAX &&
            fp8_path_exists(list) && (fp8_equal(keeper, "aria2") || !fp8_is_folder(path)))
            return keeper;
    }
    return NULL;
}

bool fp8_download_check(Fp8Findings *findings, Fp8Arena *arena, const char *path,
                        Fp8Severity severity) {
    char list[PATH_MAX];
    char real[PATH_MAX];
    const char *keeper = find_piece_list(list, path);
    if (!keeper && realpath(path, real))
        keeper = find_piece_list(list, real);
    if (keeper)
        return fp8_findings_add(findings, arena, severity, path, NULL,
                                "%s has not finished downloading it, so parts may be blank; let "
                                "it finish, or remove %s if the download is complete",
                                keeper, list);
    return !fp8_download_stem_length(path) || !strstr(fp8_base_name(path), ".safetensors.") ||
           fp8_findings_add(findings, arena, FP8_FAULT, path, NULL,
                            "its name is that of an unfinished download, so parts may be blank; "
                            "let the download finish, or rename the file if it is complete");
}
