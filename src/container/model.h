// One input as a whole: a file, or a model folder with its shards, configs and other files.
#pragma once

#include "container/container.h"
#include "core/findings.h"

typedef struct {
    const char *path; // the file, or the folder even if its index was named
    bool is_folder;
    FP8_LIST(Fp8Checkpoint *) checkpoints; // several only in a diffusers pipeline
    FP8_LIST(Fp8File *) extras;            // other files, each as one tensor of bytes
    Fp8Pairs left_out;                     // path and reason
    Fp8Findings findings;

    Fp8Arena *arena;
    const Fp8ReadOptions *options;
    FP8_LIST(Fp8File *) opened;
    Fp8Names renamed; // the names under which pickled weights are written
} Fp8Model;

// After the last read: fails if a file changed or a stream was cut short.
bool fp8_model_finish(Fp8Model *model);
void fp8_model_close(Fp8Model *model);

// The opened file that `status` describes, under whatever name; else NULL.
const Fp8File *fp8_model_file_at(const Fp8Model *model, const struct stat *status);

bool fp8_is_index_name(const char *name);        // of safetensors shards
bool fp8_is_pickle_index_name(const char *name); // of PyTorch's
bool fp8_is_any_index_name(const char *name);

// The file or folder that an input names; an index stands for its folder. NULL if memory ran out.
const char *fp8_model_root(Fp8Arena *arena, const char *path);

#define FP8_CALIBRATION_KEY "fp8conv_calibration" // in the metadata of a file of statistics
#define FP8_LEFT_OUT_STATISTICS "statistics for --calibration"

// For reading folders. `name` is relative to the model's folder.
bool fp8_model_expect_file(Fp8Model *model, const char *name); // it will be opened soon
Fp8File *fp8_model_open_file(Fp8Model *model, const char *name);
Fp8Checkpoint *fp8_model_add_checkpoint(Fp8Model *model);
bool fp8_model_add_file(Fp8Model *model, Fp8Checkpoint *checkpoint, Fp8File *file);
// `entry` is a name within the file, and a constant reason.
bool fp8_model_leave_out_entry(Fp8Model *model, const Fp8File *file, Fp8Pair entry);
bool fp8_model_read_document(Fp8Document *document, Fp8Model *model, const char *name);
bool fp8_model_read_document_into(Fp8Document *document, Fp8Arena *text_arena, Fp8Model *model,
                                  const char *name);
bool fp8_model_add_side_config(Fp8Model *model, Fp8Checkpoint *checkpoint, const Fp8File *file);
