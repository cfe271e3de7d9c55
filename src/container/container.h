// A container lists an input's tensors and lays out an output's. It knows nothing of their values.
// Functions that take an arena report through its error.
#pragma once

#include "core/tensor.h"
#include "hub/hub.h"
#include "io/framing.h"

typedef enum {
    FP8_NEED_ALL_DATA,
    FP8_NEED_SOME_DATA, // so checksums that would mean reading everything are skipped
    FP8_NEED_HEADERS,
} Fp8Need;

typedef struct {
    Fp8Need need;
    const Fp8Dtype *dtype;    // --dtype, or NULL
    const Fp8Shape *shape;    // --shape, or NULL
    bool describes_if_needed; // those two may be meant for another input
    bool may_be_endless;      // the output can take a stream whose size is unknown
    const char *calibration;  // a file that is no part of a model folder; may be NULL
    const Fp8Cancel *cancel;
    Fp8Hub *hub; // NULL if every path is local
} Fp8ReadOptions;

typedef struct Fp8Container {
    const char *name;
    const char *extensions[2];
    bool (*probe)(const uint8_t *head, size_t size);
    // Fills the file's tensors and metadata. It may replace the source by an unpacked one.
    bool (*list)(Fp8File *file, Fp8Arena *arena, const Fp8ReadOptions *options);
    // Sets each tensor's offset, and adds the bytes around them to the framing, which may refer to
    // the file from then on. NULL if it is only read.
    bool (*lay_out)(Fp8Framing *framing, Fp8Arena *arena, Fp8File *file);
} Fp8Container;

extern const Fp8Container fp8_safetensors, fp8_npy, fp8_npz, fp8_pytorch, fp8_raw;

// Both return NULL if no such container is written. The path may end in ".gz".
const Fp8Container *fp8_container_named(const char *name);
const Fp8Container *fp8_container_for_path(const char *path);
size_t fp8_container_stem_length(const char *path); // up to a container's extension

// The path's length up to an extension that PyTorch files have; 0 if it has none.
size_t fp8_pytorch_stem_length(const char *path);

// Recognises and lists an opened source; file->source is set.
bool fp8_container_read(Fp8File *file, Fp8Arena *arena, const Fp8ReadOptions *options);

// For a single scale, a shape or a marker, which planning has to know.
bool fp8_tensor_read_small(void *bytes, const Fp8Tensor *tensor, Fp8Error *error);

Fp8HeaderEnd fp8_safetensors_header_end; // 0 for any other file

// For the containers themselves.
#define FP8_LONE_NAME "tensor"
Fp8Tensor *fp8_file_add_tensor(Fp8File *file, Fp8Arena *arena, const Fp8Tensor *tensor);
bool fp8_file_require_one_tensor(const Fp8File *file, Fp8Error *error);
uint8_t *fp8_framing_add_literal(Fp8Framing *framing, Fp8Arena *arena, const void *bytes,
                                 size_t size); // returns its copy
bool fp8_framing_add_tensor(Fp8Framing *framing, Fp8Tensor *tensor, Fp8Error *error);
