// Names an input's output.
#pragma once

#include "plan/request.h"

typedef struct {
    const char *path;        // -o; NULL for the default
    const char *calibration; // a file that must be spared; may be NULL
    Fp8Hub *hub;             // tells what an input is; may be NULL
    bool force, resume, sync, dry_run;
    uint64_t part, parts; // 0 without --part
    bool is_batch;        // there are several inputs
    bool has_report;      // one named after the output
} Fp8OutputOptions;

typedef struct {
    const char *path;              // as the user would write it; "-" for standard output
    const Fp8Container *container; // NULL for a folder
    bool gzip;
    bool is_direct; // standard output, a device or a FIFO: written in place, in order
} Fp8Destination;

// `container` is the input's; NULL for a folder, and while it is not known.
bool fp8_destination_name(Fp8Destination *destination, Fp8Arena *arena,
                          const Fp8OutputOptions *options, const Fp8Request *request,
                          const char *input, const Fp8Container *container);
