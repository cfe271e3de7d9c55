#include "calibration/open.h"

#include "calibration/imatrix.h"
#include "calibration/imatrix_file.h"
#include "calibration/own_file.h"

bool fp8_calibration_open(Fp8Calibration *calibration, Fp8Arena *arena, const char *path,
                          const Fp8Contents *contents, bool is_whole,
                          const Fp8ReadOptions *options) {
    Fp8File *file = &calibration->file;
    uint8_t head[FP8_PEEK_BYTES + 1] = {0};
    size_t size;
    *calibration = (Fp8Calibration){.file = {.path = path}, .contents = contents};
    if (!fp8_entry_open(&file->source, options->hub, path, true, options->cancel, arena->error))
        return false;
    const bool ok =
        (!fp8_source_is_stream(file->source) ||
         FP8_FAIL(arena->error, "--calibration is read out of order, so it cannot be a pipe; save "
                                "it as a file")) &&
        fp8_source_read_some(file->source, head, FP8_PEEK_BYTES, 0, true, &size, arena->error) &&
        (fp8_safetensors.probe(head, size)
             ? fp8_own_calibration_read(calibration, arena, contents, is_whole)
         : fp8_imatrix_probe(head, size) ? fp8_imatrix_read(calibration, arena, contents, is_whole)
                                         : FP8_FAIL(arena->error, FP8_NO_CALIBRATION));
    return ok || FP8_LOCATE(arena->error, path, NULL);
}
