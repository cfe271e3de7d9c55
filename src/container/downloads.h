// Signs that a download has not finished. Some downloaders give a file its name and full size
// first, so that nothing in the file itself tells.
#pragma once

#include "core/findings.h"

// Adds a finding if a downloader is not done with this file or folder.
bool fp8_download_check(Fp8Findings *findings, Fp8Arena *arena, const char *path,
                        Fp8Severity severity);

// If `path` is a downloader's own file, the length of the path that is being downloaded; else 0.
size_t fp8_download_stem_length(const char *path);
