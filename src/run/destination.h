// Names an input's output.
#ifndef FP8_RUN_DESTINATION_H
#define FP8_RUN_DESTINATION_H

#include "run/settings.h"

typedef struct {
    const char *path;              // as the user would write it; "-" for standard output
    const Fp8Container *container; // NULL for a folder
    bool gzip;
    bool is_direct; // standard output, a device or a FIFO: written in place, in order
} Fp8Destination;

// `container` is the input's; NULL for a folder, and while it is not known.
bool fp8_destination_name(Fp8Destination *destination, Fp8Arena *arena, const Fp8Settings *settings,
                          const char *input, const Fp8Container *container);

#endif
