// Tensors as files hold them, and the files and checkpoints that they make up.
#pragma once

#include "base/json.h"
#include "base/names.h"
#include "base/text.h"
#include "core/dtype.h"

enum { FP8_MAX_RANK = 12, FP8_MAX_TENSORS = 1000000 };

typedef struct {
    uint32_t rank;
    uint64_t dims[FP8_MAX_RANK];
} Fp8Shape;

typedef struct Fp8File Fp8File;

typedef struct {
    const char *name;
    const Fp8Dtype *dtype;
    const Fp8Shape *shape;
    Fp8File *file;
    uint64_t offset, bytes; // from the start of the file
    const char *contents;   // of an output tensor whose bytes are known without reading; else NULL
    uint32_t tie;           // shared by a file's tensors that are one and the same array; else 0
    bool is_indexed;
    bool is_duplicate; // an earlier tensor of the checkpoint has its name
} Fp8Tensor;

typedef FP8_LIST(Fp8Tensor *) Fp8Tensors;

typedef struct {
    const char *key, *value;
} Fp8Pair;

typedef FP8_LIST(Fp8Pair) Fp8Pairs;

// An input or an output.
struct Fp8File {
    const char *path; // for messages
    const char *name; // within its model folder, and as it is written
    const struct Fp8Container *container;
    struct Fp8Source *source; // inputs only
    Fp8Tensors tensors;       // an input's are in the order of their bytes, unless it is pickled
    Fp8Pairs metadata;
    const char *remark; // a warning on how it was read; may be NULL
    Fp8Pairs left_out;  // what it holds beside its tensors: a name and a reason
    bool lone;          // one array without a name
    bool endless;       // that array's size is known only when its stream ends
    bool unlisted;      // lies beside the model's weights, but is not one of them
};

// A JSON file, both as it was written and parsed. All NULL if there is none.
typedef struct {
    const char *path, *name, *text;
    cJSON *json;
} Fp8Document;

// Tensors that share one namespace: a file, a folder's shards, or one component of a pipeline.
typedef struct Fp8Checkpoint {
    const char *component; // the subfolder's name; NULL outside a diffusers pipeline
    FP8_LIST(Fp8File *) files;
    Fp8Names tensors;
    Fp8Document config, modelopt_config;
    Fp8Document index; // its weight map is emptied once that is checked
    // Other files that may speak of these tensors. One that is not JSON has only its text.
    FP8_LIST(Fp8Document) side_configs;
    // Of a file that was named alone: the configs in its folder, with no files. Else NULL.
    struct Fp8Checkpoint *surroundings;
} Fp8Checkpoint;

// A lasting copy, which the many tensors of one shape share. NULL if memory ran out.
const Fp8Shape *fp8_shape_keep(Fp8Arena *arena, const Fp8Shape *shape);

// A shape's nonzero dimensions multiply to at most FP8_MAX_SIZE once fp8_tensor_size accepted it.
uint64_t fp8_shape_elements(const Fp8Shape *shape);
uint64_t fp8_shape_cols(const Fp8Shape *shape); // the last dimension, or 1
uint64_t fp8_shape_rows(const Fp8Shape *shape); // the product of the others
bool fp8_shape_equal(const Fp8Shape *a, const Fp8Shape *b);
bool fp8_shape_from_json(Fp8Shape *shape, const cJSON *array, Fp8Error *error);
Fp8Label fp8_shape_label(const Fp8Shape *shape);

// Sets tensor->bytes from its type and shape.
bool fp8_tensor_size(Fp8Tensor *tensor, Fp8Error *error);

const char *fp8_pairs_get(const Fp8Pairs *pairs, const char *key); // NULL if absent
