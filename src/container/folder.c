#include "container/folder.h"

#include "base/checked.h"
#include "container/downloads.h"
#include "container/saved_files.h"
#include "container/shards.h"
#include "container/ties.h"
#include "io/files.h"
#include "io/remove.h"

enum { MAX_DEPTH = 16 };

#define DUPLICATE "another copy of the weights"
#define UNFINISHED "an unfinished file"
#define WEIGHTS "*.safetensors *.pth *.pt *.ckpt *.bin"
#define DUPLICATE_FOLDERS "original metal checkpoint-*"
#define SIDE_CONFIGS \
    "*config*.json params.json quant*.json *config*.yaml *config*.yml *recipe*.yaml *recipe*.yml"

static const struct {
    const char *globs, *reason;
    bool beside_weights_only; // elsewhere such a file may be all that a small submodule has
} unwanted[] = {
    {".git .cache", "not part of the model", false},
    {"lost+found .Trash-* .Trashes .Spotlight-V100 .fseventsd .TemporaryItems $RECYCLE.BIN "
     "System*Volume*Information #recycle @eaDir .snapshot .snapshots .zfs " FP8_OPEN_BUT_REMOVED,
     "the file system's own", false},
    {"*.incomplete *.aria2 .*.partial .*.partial-*", UNFINISHED, false},
    {"*.gguf *.onnx *.onnx_data *.onnx.data *.tflite *.mlmodel *.mlpackage openvino_model* "
     "consolidated*.pth consolidated*.pt consolidated*.safetensors*",
     DUPLICATE, false},
    {"pytorch_model*.bin pytorch_model*.json diffusion_pytorch_model*.bin* tf_model*.h5* "
     "*flax_model*.msgpack* rust_model.ot model.ckpt* model.pt model.pth model.bin",
     DUPLICATE, true},
};

typedef enum {
    HOLDS_WEIGHTS,    // a model, or a pipeline's component
    HOLDS_COMPONENTS, // a diffusers pipeline
    HOLDS_DUPLICATES, // original/ and the like
    HOLDS_OTHER,
} Role;

typedef struct {
    Fp8Model *model;
    Fp8Names taken;
    const char *index_name;
    bool copies_pickles;    // a pipeline's pickled components, since others have safetensors
    Fp8Checkpoint *subject; // what the configs in the folder at hand describe; may be NULL
} Walk;

static bool is_shard_or_index(const char *name) {
    return fp8_has_extension(name, ".safetensors") || fp8_is_index_name(name);
}

static bool leave_out(Fp8Model *model, const char *name, const char *reason) {
    const char *path = fp8_path_join(model->arena, model->path, name);
    return path && FP8_APPEND(model->arena, model->left_out, (Fp8Pair){path, reason});
}

static bool is_side_config(const char *name) {
    const char *base = fp8_base_name(name);
    return fp8_matches_any(base, SIDE_CONFIGS) && !fp8_matches_any(base, "tokenizer* .*");
}

static bool add_extra(Fp8Model *model, Fp8Checkpoint *subject, const char *name) {
    Fp8Arena *arena = model->arena;
    Fp8File *file = fp8_model_open_file(model, name);
    if (!file)
        return fp8_findings_add_error(&model->findings, arena, FP8_BROKEN);
    Fp8Shape shape = {.rank = 1};
    const Fp8Tensor contents = {.name = "", .dtype = fp8_dtype_named("u8"), .shape = &shape};
    file->container = &fp8_raw;
    char head[FP8_PEEK_BYTES] = {0};
    size_t got;
    if (!fp8_source_read_some(file->source, head, sizeof head - 1, 0, true, &got, arena->error) ||
        (fp8_starts_with(head, "version https://git-lfs") &&
         !fp8_findings_add(
             &model->findings, arena,
             fp8_matches_any(name, "*.json *.model") ? FP8_FAULT : FP8_NOTE, file->path, NULL,
             "it is a Git LFS pointer, not the file itself; fetch that with git lfs pull")))
        return false;
    const char key[] = "\"" FP8_CALIBRATION_KEY "\"";
    if (fp8_has_extension(name, ".safetensors") && memmem(head, got, key, strlen(key)))
        return leave_out(model, name, FP8_LEFT_OUT_STATISTICS);
    return fp8_saved_check_bom(model, file, head) &&
           fp8_source_size(file->source, &shape.dims[0], arena->error) &&
           fp8_file_add_tensor(file, arena, &contents) && FP8_APPEND(arena, model->extras, file) &&
           (!subject || !is_side_config(name) || fp8_model_add_side_config(model, subject, file));
}

// A safetensors file that the index does not name is stale, or else an addition such as MTP layers.
static bool add_stray(Fp8Model *model, Fp8Checkpoint *checkpoint, const char *name) {
    if (fp8_is_variant_name(name) || fp8_names_get(&model->renamed, name))
        return leave_out(model, name, DUPLICATE);
    Fp8File *file = fp8_model_open_file(model, name);
    const bool readable = file && fp8_container_read(file, model->arena, model->options);
    if (!readable && *fp8_base_name(name) != '.' &&
        !fp8_findings_add_error(&model->findings, model->arena, FP8_FAULT))
        return false;
    if (!readable || file->container != &fp8_safetensors || fp8_source_is_stream(file->source))
        return leave_out(model, name, "not one of the model's shards, and unreadable");
    if (fp8_pairs_get(&file->metadata, FP8_CALIBRATION_KEY))
        return leave_out(model, name, FP8_LEFT_OUT_STATISTICS);
    for (size_t i = 0; i < file->tensors.count; i++)
        if (fp8_names_get(&checkpoint->tensors, file->tensors.items[i]->name))
            return leave_out(model, name, DUPLICATE);
    file->unlisted = true;
    return fp8_model_add_file(model, checkpoint, file);
}

static const char *reason_to_leave_out(const char *name, Role role) {
    const char *base = fp8_base_name(name);
    for (size_t i = 0; i < FP8_COUNT(unwanted); i++)
        if (fp8_matches_any(base, unwanted[i].globs) &&
            (role != HOLDS_OTHER || !unwanted[i].beside_weights_only))
            return unwanted[i].reason;
    if (fp8_download_stem_length(name))
        return UNFINISHED;
    if (role != HOLDS_OTHER && fp8_is_index_name(name))
        return "the index of another copy of the weights";
    const bool is_weights = fp8_matches_any(base, WEIGHTS);
    return is_weights && (role == HOLDS_COMPONENTS || role == HOLDS_DUPLICATES) ? DUPLICATE : NULL;
}

// A downloader's file matters where the model lacks what it was to become.
static bool check_download(Fp8Model *model, const char *path, Role role) {
    const size_t length = fp8_download_stem_length(path);
    if (!length)
        return true;
    const char *wanted = fp8_arena_copy(model->arena, path, length);
    if (!wanted)
        return false;
    return fp8_entry_exists(model->options->hub, wanted) || reason_to_leave_out(wanted, role) ||
           (role == HOLDS_WEIGHTS && fp8_is_variant_name(wanted)) ||
           !fp8_matches_any(wanted, "*.safetensors *pytorch_model*.bin *.json *.model *.jinja") ||
           fp8_findings_add(
               &model->findings, model->arena, FP8_FAULT, path, NULL,
               "this download is unfinished, so the folder lacks %s; download it again",
               fp8_base_name(wanted));
}

// It is written under the name that loaders look for, `meant`.
static bool read_config(Fp8Document *document, Fp8Model *model, const char *name,
                        const char *meant) {
    return fp8_model_read_document(document, model, name) && fp8_saved_drop_bom(document, model) &&
           (document->name =
                fp8_arena_join(model->arena, name, (size_t)(fp8_base_name(name) - name), meant));
}

static bool is_calibration(const Fp8Model *model, const char *path) {
    const char *calibration = model->options->calibration;
    struct stat statuses[2];
    if (fp8_is_hub_address(calibration))
        return fp8_equal(calibration, path);
    return calibration && stat(calibration, &statuses[0]) == 0 && stat(path, &statuses[1]) == 0 &&
           fp8_same_file(&statuses[0], &statuses[1]);
}

static bool visit(Walk *walk, const char *folder, Role role, int depth);

static bool visit_entry(Walk *walk, Fp8Checkpoint *checkpoint, const char *name, Role role,
                        int depth) {
    Fp8Model *model = walk->model;
    const char *base = fp8_base_name(name);
    const char *reason = reason_to_leave_out(name, role);
    const char *path = fp8_path_join(model->arena, model->path, name);
    if (!path || !check_download(model, path, role))
        return false;
    if (is_calibration(model, path))
        reason = FP8_LEFT_OUT_STATISTICS;
    if (reason || fp8_is_special_file(path))
        return leave_out(model, name, reason ? reason : "not a regular file");
    if (fp8_entry_is_folder(model->options->hub, path)) {
        const bool duplicates =
            role == HOLDS_DUPLICATES || fp8_matches_any(base, DUPLICATE_FOLDERS);
        return visit(walk, name,
                     duplicates                 ? HOLDS_DUPLICATES
                     : role == HOLDS_COMPONENTS ? HOLDS_WEIGHTS
                                                : HOLDS_OTHER,
                     depth + 1);
    }
    const char *meant = fp8_saved_name_meant(model, name);
    if (!meant)
        return false;
    if (checkpoint && !checkpoint->config.name && fp8_equal(meant, "config.json"))
        return read_config(&checkpoint->config, model, name, meant);
    if (checkpoint && !checkpoint->modelopt_config.name && fp8_equal(meant, "hf_quant_config.json"))
        return read_config(&checkpoint->modelopt_config, model, name, meant);
    if (checkpoint && fp8_has_extension(name, ".safetensors"))
        return add_stray(model, checkpoint, name);
    return add_extra(model, walk->subject, name);
}

static bool expect_files(Fp8Model *model, const Fp8Strings *names, Role role) {
    for (size_t i = 0; i < names->count; i++)
        if (!reason_to_leave_out(names->items[i], role) && !fp8_is_variant_name(names->items[i]) &&
            !fp8_model_expect_file(model, names->items[i]))
            return false;
    return true;
}

static bool any_name(const Fp8Strings *names, bool (*matches)(const char *name)) {
    for (size_t i = 0; i < names->count; i++)
        if (matches(names->items[i]))
            return true;
    return false;
}

static bool look_at_components(Walk *walk, const Fp8Strings *names) {
    Fp8Arena *arena = walk->model->arena;
    Fp8Hub *hub = walk->model->options->hub;
    for (size_t i = 0; i < names->count && !walk->copies_pickles; i++) {
        const char *path = fp8_path_join(arena, walk->model->path, names->items[i]);
        Fp8Strings inside = {0};
        if (!path || (!reason_to_leave_out(names->items[i], HOLDS_COMPONENTS) &&
                      !fp8_matches_any(names->items[i], DUPLICATE_FOLDERS) &&
                      fp8_entry_is_folder(hub, path) && !fp8_entry_list(&inside, hub, arena, path)))
            return false;
        walk->copies_pickles = any_name(&inside, is_shard_or_index);
    }
    return true;
}

// `*checkpoint` stays NULL if the folder has no weights to read.
static bool read_weights(Fp8Checkpoint **checkpoint, Walk *walk, const char *folder,
                         const Fp8Strings *names) {
    Fp8Model *model = walk->model;
    if (!walk->index_name && !any_name(names, is_shard_or_index)) {
        if (!any_name(names, fp8_is_pickled_weights_name))
            return true;
        if (walk->copies_pickles)
            return fp8_findings_add(&model->findings, model->arena, FP8_NOTE, model->path, NULL,
                                    "the PyTorch weights in %s are copied as they are, since other "
                                    "components have safetensors; name that folder to convert them",
                                    folder);
    }
    if (!(*checkpoint = fp8_model_add_checkpoint(model)))
        return false;
    (*checkpoint)->component = *folder ? folder : NULL;
    return fp8_shards_read(*checkpoint, &walk->taken, model, folder, names, walk->index_name) &&
           fp8_saved_drop_bom(&(*checkpoint)->index, model);
}

static bool visit(Walk *walk, const char *folder, Role role, int depth) {
    Fp8Model *model = walk->model;
    Fp8Arena *arena = model->arena;
    const char *path = fp8_path_join(arena, model->path, folder);
    Fp8Strings names;
    if (!path || !fp8_entry_list(&names, model->options->hub, arena, path) ||
        !fp8_download_check(&model->findings, arena, path, FP8_BROKEN))
        return false;
    if (depth > MAX_DEPTH)
        return FP8_FAIL(
                   arena->error,
                   "folders nest deeper than the limit of %d levels; look for a link that loops",
                   MAX_DEPTH) ||
               FP8_LOCATE(arena->error, path, NULL);
    bool has_own_subject = false;
    for (size_t i = 0; i < names.count; i++) {
        if (depth == 0 && !walk->index_name && fp8_equal(names.items[i], "model_index.json"))
            role = HOLDS_COMPONENTS;
        has_own_subject |= role != HOLDS_DUPLICATES && fp8_matches_any(names.items[i], WEIGHTS);
        if (!(names.items[i] = fp8_path_join(arena, folder, names.items[i])) ||
            !fp8_saved_check_name(model, names.items[i]))
            return false;
    }
    if (!expect_files(model, &names, role))
        return false;
    Fp8Checkpoint *checkpoint = NULL;
    if ((role == HOLDS_COMPONENTS && !look_at_components(walk, &names)) ||
        (role == HOLDS_WEIGHTS && !read_weights(&checkpoint, walk, folder, &names)))
        return false;
    if (role == HOLDS_WEIGHTS && !checkpoint)
        role = HOLDS_OTHER;
    // A subfolder's weights are copied as they are, so their configs stay true.
    Fp8Checkpoint *outer_subject = walk->subject;
    if (checkpoint || has_own_subject)
        walk->subject = checkpoint;
    for (size_t i = 0; i < names.count; i++)
        if (!fp8_names_get(&walk->taken, names.items[i]) &&
            !visit_entry(walk, checkpoint, names.items[i], role, depth))
            return false;
    walk->subject = outer_subject;
    return !checkpoint || fp8_ties_drop_aliases(model, checkpoint);
}

// Says what the folder holds instead.
static bool fail_without_weights(Fp8Model *model, const Fp8Strings *names) {
    Fp8Error *error = model->arena->error;
    for (size_t i = 0; i < names->count; i++) {
        if (fp8_equal(names->items[i], "snapshots"))
            return FP8_FAIL(
                error,
                "it is a Hugging Face cache entry; name one of the folders in its snapshots/");
        if (!fp8_matches_any(names->items[i], "*model*.bin *.pt *.pth *.ckpt *.gguf *.h5") ||
            fp8_matches_any(names->items[i], "optimizer* scheduler* scaler* rng_state*"))
            continue;
        Fp8File *file = fp8_model_open_file(model, names->items[i]);
        if (!file || !fp8_container_read(file, model->arena, model->options))
            return false;
        if (file->container == &fp8_pytorch)
            return FP8_FAIL(error,
                            "the folder holds neither .safetensors weights nor a "
                            "pytorch_model.bin; name a file in it, such as %s",
                            names->items[i]);
    }
    return FP8_FAIL(error, "the folder holds no .safetensors weights and no pytorch_model.bin; "
                           "name a model's own folder, "
                           "or download its safetensors files");
}

bool fp8_folder_read(Fp8Model *model, const char *index_name) {
    Walk walk = {.model = model, .index_name = index_name};
    Fp8Strings names;
    if (!fp8_entry_list(&names, model->options->hub, model->arena, model->path))
        return false;
    // Looking before walking keeps a mistaken ~ or / from being crawled.
    bool is_model = any_name(&names, fp8_is_pickled_weights_name);
    for (size_t i = 0; i < names.count; i++)
        is_model |=
            is_shard_or_index(names.items[i]) || fp8_equal(names.items[i], "model_index.json");
    if (is_model && !visit(&walk, "", HOLDS_WEIGHTS, 0))
        return false;
    return model->checkpoints.count || fail_without_weights(model, &names) ||
           FP8_LOCATE(model->arena->error, model->path, NULL);
}
