#include "container/shards.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/checked.h"
#include "container/downloads.h"
#include "container/shard_index.h"
#include "io/files.h"

// A way to store a folder's weights, by its names.
typedef struct {
    const char *usual_weights, *usual_indexes;
    bool (*is_shard)(const char *name), (*is_index)(const char *name);
} Family;

static bool is_safetensors_shard(const char *name) {
    return fp8_has_extension(name, ".safetensors");
}

static bool is_pickled_shard(const char *name) {
    const char *base = fp8_base_name(name);
    base += fp8_starts_with(base, "diffusion_") ? strlen("diffusion_") : 0;
    return fp8_matches_any(base, "pytorch_model.bin pytorch_model*-of-*.bin") ||
           (fp8_matches_any(base, "pytorch_model.*.bin") && fp8_is_variant_name(base));
}

static const Family safetensors = {
    "model.safetensors diffusion_pytorch_model.safetensors",
    "model.safetensors.index.json diffusion_pytorch_model.safetensors.index.json",
    is_safetensors_shard, fp8_is_index_name};
static const Family pickles = {
    "pytorch_model.bin diffusion_pytorch_model.bin",
    "pytorch_model.bin.index.json diffusion_pytorch_model.bin.index.json", is_pickled_shard,
    fp8_is_pickle_index_name};

bool fp8_is_pickled_weights_name(const char *name) {
    return is_pickled_shard(name) || fp8_is_pickle_index_name(name);
}

typedef struct {
    Fp8Model *model;
    Fp8Checkpoint *checkpoint;
    Fp8Names *taken;
    Fp8Names unreadable;
    Fp8Names left_out; // entries of pickled shards that are no tensors, which an index lists too
    const char *folder;
    const Family *family;
} Reader;

bool fp8_is_variant_name(const char *name) {
    return fp8_matches_any(fp8_base_name(name),
                           "consolidated* *.fp16.* *.fp16-* *.bf16.* *.bf16-* *.fp32.* *.fp32-* "
                           "*.fp8.* *.fp8-* *.ema.* *.non_ema.*");
}

static bool list_shard(Fp8File *file, const Reader *reader) {
    Fp8Model *model = reader->model;
    const bool pickled = reader->family == &pickles;
    return (!pickled ||
            fp8_download_check(&model->findings, model->arena, file->path, FP8_BROKEN)) &&
           fp8_container_read(file, model->arena, model->options) &&
           (((file->container == &fp8_safetensors ||
              (pickled && file->container == &fp8_pytorch)) &&
             !fp8_source_is_stream(file->source)) ||
            FP8_FAIL(model->arena->error,
                     "it is not plain %s, as a model folder's weights must "
                     "be; convert it on its own first",
                     pickled ? "PyTorch weights" : "safetensors") ||
            FP8_LOCATE(model->arena->error, file->path, NULL));
}

static bool add_shard(Reader *reader, Fp8File *file) {
    Fp8Model *model = reader->model;
    for (size_t i = 0; i < file->left_out.count; i++)
        if (!fp8_names_put(&reader->left_out, model->arena, file->left_out.items[i].key, file))
            return false;
    return fp8_pairs_get(&file->metadata, FP8_CALIBRATION_KEY)
               ? FP8_APPEND(model->arena, model->left_out,
                            (Fp8Pair){file->path, FP8_LEFT_OUT_STATISTICS})
               : fp8_model_add_file(model, reader->checkpoint, file);
}

static bool take_shards(Reader *reader, const char *const *names, size_t count) {
    Fp8Model *model = reader->model;
    Fp8Arena *arena = model->arena;
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = fp8_model_expect_file(model, names[i]);
    for (size_t i = 0; ok && i < count; i++) {
        if (fp8_names_get(reader->taken, names[i]))
            continue;
        Fp8File *file = fp8_model_open_file(model, names[i]);
        ok = (file && list_shard(file, reader)
                  ? add_shard(reader, file)
                  : fp8_findings_add_error(&model->findings, arena, FP8_BROKEN) &&
                        fp8_names_put(&reader->unreadable, arena, names[i], names[i])) &&
             fp8_names_put(reader->taken, arena, names[i], names[i]);
    }
    return ok;
}

static const char *shard_of(const Reader *reader, const cJSON *entry) {
    const char *name = entry->valuestring;
    while (fp8_starts_with(name, "./"))
        name += 2;
    return fp8_path_join(reader->model->arena, reader->folder, name);
}

static bool add_index_finding(Reader *reader, Fp8Severity severity, const char *tensor,
                              const char *what, const char *shard, const char *remedy) {
    return fp8_findings_add(&reader->model->findings, reader->model->arena, severity,
                            reader->checkpoint->index.path, tensor, "%s %s; %s", what, shard,
                            remedy);
}

static bool list_indexed_shards(Fp8Strings *shards, Reader *reader, const cJSON *map) {
    Fp8Arena *arena = reader->model->arena;
    Fp8Names seen = {0};
    FP8_JSON_EACH (entry, map) {
        const char *name = cJSON_IsString(entry) ? entry->valuestring : "";
        if (fp8_names_get(&seen, name))
            continue;
        if (!fp8_names_put(&seen, arena, name, name))
            return false;
        if (fp8_path_stays_inside(name)) {
            const char *shard = shard_of(reader, entry);
            if (!shard || !FP8_APPEND(arena, *shards, shard))
                return false;
        } else if (!add_index_finding(reader, FP8_BROKEN, entry->string,
                                      "the index names no file, or one outside its folder:", name,
                                      "repair the index, or download it again")) {
            return false;
        }
    }
    fp8_strings_sort(shards);
    return true;
}

static bool check_entry(Reader *reader, const cJSON *entry) {
    Fp8Tensor *tensor = fp8_names_get(&reader->checkpoint->tensors, entry->string);
    const char *name = cJSON_IsString(entry) ? entry->valuestring : "";
    if (tensor)
        tensor->is_indexed = true;
    if ((tensor && fp8_equal(tensor->file->name, name)) || !fp8_path_stays_inside(name))
        return true;
    const char *shard = shard_of(reader, entry);
    if (!shard)
        return false;
    if (tensor)
        return fp8_equal(tensor->file->name, shard) ||
               add_index_finding(reader, FP8_FAULT, entry->string,
                                 "the index names another shard for it than its own,",
                                 tensor->file->name, "fp8conv convert rebuilds the index");
    return fp8_names_get(&reader->unreadable, shard) ||
           fp8_names_get(&reader->left_out, entry->string) ||
           add_index_finding(reader, FP8_BROKEN, entry->string,
                             "the index lists it, but it is missing from", shard,
                             "download the model again");
}

static bool check_index(Reader *reader, const cJSON *map) {
    const Fp8Checkpoint *checkpoint = reader->checkpoint;
    FP8_JSON_EACH (entry, map)
        if (!check_entry(reader, entry))
            return false;
    for (size_t i = 0; i < checkpoint->files.count; i++)
        for (size_t k = 0; k < checkpoint->files.items[i]->tensors.count; k++) {
            const Fp8Tensor *tensor = checkpoint->files.items[i]->tensors.items[k];
            if (!tensor->is_indexed && !tensor->is_duplicate &&
                !add_index_finding(reader, FP8_FAULT, tensor->name,
                                   "the index does not list it, though it is in",
                                   tensor->file->name, "fp8conv convert rebuilds the index"))
                return false;
        }
    return true;
}

// With a `single` file to fall back on, an index whose shards are all gone is a leftover.
static bool follow_index(Reader *reader, const char *single) {
    Fp8Model *model = reader->model;
    Fp8Document *index = &reader->checkpoint->index;
    const cJSON *map = fp8_json_get(index->json, "weight_map");
    if (index->json && (!map || !cJSON_IsObject(map) || !map->child))
        return add_index_finding(reader, FP8_BROKEN, NULL, "the index has no", "weight_map",
                                 "repair it, or download it again");
    Fp8Strings shards = {0};
    if (!list_indexed_shards(&shards, reader, map))
        return false;
    const char **paths = FP8_NEW(model->arena, const char *, shards.count);
    size_t present = 0;
    for (size_t i = 0; paths && i < shards.count; i++) {
        if (!(paths[i] = fp8_path_join(model->arena, model->path, shards.items[i])))
            return false;
        present += fp8_entry_exists(model->options->hub, paths[i]);
    }
    if (paths && single && !present) {
        cJSON_Delete(index->json);
        *index = (Fp8Document){0};
        return take_shards(reader, &single, 1);
    }
    bool ok = paths && fp8_names_put(reader->taken, model->arena, index->name, index->name);
    present = 0;
    for (size_t i = 0; ok && i < shards.count; i++)
        if (fp8_entry_exists(model->options->hub, paths[i]))
            shards.items[present++] = shards.items[i];
        else
            ok = fp8_names_put(&reader->unreadable, model->arena, shards.items[i], paths[i]) &&
                 fp8_findings_add(&model->findings, model->arena, FP8_BROKEN, paths[i], NULL,
                                  "this shard is missing, though the index names it; download it");
    const size_t listed = fp8_min((size_t)cJSON_GetArraySize(map), FP8_MAX_TENSORS);
    return ok && fp8_names_reserve(&reader->checkpoint->tensors, model->arena, listed) &&
           take_shards(reader, shards.items, present) && check_index(reader, map) &&
           (!single || fp8_names_get(reader->taken, single) ||
            fp8_findings_add(&model->findings, model->arena, FP8_NOTE, index->path, NULL,
                             "its shards are read, as vLLM would, though transformers would load "
                             "%s; remove the copy that is stale",
                             single));
}

static bool read_indexed(Reader *reader, const char *index_name, const char *single) {
    Fp8Model *model = reader->model;
    Fp8Document *index = &reader->checkpoint->index;
    Fp8Arena scratch = fp8_arena_scratch(model->arena);
    const bool ok = fp8_model_read_document_into(index, &scratch, model, index_name) &&
                    follow_index(reader, single) &&
                    (!index->json || fp8_shard_index_drop_map(index, model->arena));
    if (!ok)
        index->text = NULL;
    fp8_arena_free(&scratch);
    return ok;
}

// Without an index, only names like model-00002-of-00004 tell that a shard is missing.
static bool check_numbering(Reader *reader, const Fp8Strings *shards) {
    for (size_t first = 0, next; first < shards->count; first = next) {
        const char *name = shards->items[first];
        const char *count_at = strstr(fp8_base_name(name), "-of-");
        size_t stem = count_at ? (size_t)(count_at - name) : 0;
        while (stem && isdigit((unsigned char)name[stem - 1]))
            stem--;
        const bool numbered = count_at && name + stem < count_at;
        // The names are sorted, so one set's are neighbours.
        size_t found = 1;
        for (next = first + 1;
             numbered && next < shards->count && strncmp(shards->items[next], name, stem) == 0 &&
             isdigit((unsigned char)shards->items[next][stem]);
             next++)
            found += fp8_ends_with(shards->items[next], count_at);
        if (numbered && found < strtoull(count_at + strlen("-of-"), NULL, 10))
            return fp8_findings_add(
                &reader->model->findings, reader->model->arena, FP8_BROKEN, reader->model->path,
                NULL, "a shard is missing: there are only %zu like %s; download the others", found,
                name);
    }
    return true;
}

static bool read_unindexed(Reader *reader, const Fp8Strings *names) {
    Fp8Model *model = reader->model;
    for (int variants = 0; variants < 2; variants++) {
        Fp8Strings shards = {0};
        for (size_t i = 0; i < names->count; i++)
            if (reader->family->is_shard(names->items[i]) &&
                *fp8_base_name(names->items[i]) != '.' &&
                fp8_is_variant_name(names->items[i]) == variants &&
                !FP8_APPEND(model->arena, shards, names->items[i]))
                return false;
        if (!take_shards(reader, shards.items, shards.count))
            return false;
        if (reader->checkpoint->files.count || reader->unreadable.count)
            return check_numbering(reader, &shards);
    }
    return true;
}

static int index_preference(const Family *family, const char *name) {
    if (!family->is_index(name) || *fp8_base_name(name) == '.')
        return 0;
    return fp8_matches_any(fp8_base_name(name), family->usual_indexes) ? 3
           : fp8_is_variant_name(name)                                 ? 1
                                                                       : 2;
}

static bool read_family(Reader *reader, const Family *family, const Fp8Strings *names) {
    const char *single = NULL, *index_name = NULL;
    int preference = 0;
    reader->family = family;
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->items[i];
        if (fp8_matches_any(fp8_base_name(name), family->usual_weights))
            single = name;
        if (index_preference(family, name) > preference) {
            preference = index_preference(family, name);
            index_name = name;
        }
    }
    if (index_name && (preference == 3 || !single))
        return read_indexed(reader, index_name, single);
    return single ? take_shards(reader, &single, 1) : read_unindexed(reader, names);
}

// pytorch_model-1-of-2.bin becomes model-1-of-2.safetensors, and likewise the index.
static bool rename_pickled(const char **name, Fp8Model *model) {
    const char *old = *name, *base = fp8_base_name(old);
    const char *stem = base + (fp8_starts_with(base, "pytorch_model") ? strlen("pytorch_") : 0);
    const bool is_index = fp8_is_pickle_index_name(base);
    const size_t pickle_stem = fp8_pytorch_stem_length(stem);
    const size_t length = is_index      ? (size_t)(strstr(stem, ".bin.index") - stem)
                          : pickle_stem ? pickle_stem
                                        : fp8_container_stem_length(stem);
    *name = fp8_arena_print(model->arena, "%.*s%.*s.safetensors%s", (int)(base - old), old,
                            (int)length, stem, is_index ? stem + length + strlen(".bin") : "");
    const char *other = *name ? fp8_names_get(&model->renamed, *name) : NULL;
    if (other)
        return fp8_findings_add(&model->findings, model->arena, FP8_BROKEN, model->path, NULL,
                                "%s and %s would both become %s; rename one", other, old, *name);
    return *name && fp8_names_put(&model->renamed, model->arena, *name, old);
}

// A file that cannot be read has no tensors here, unless a second try might give another result.
static bool peek(Fp8Tensors *tensors, Fp8Model *model, const char *name) {
    Fp8ReadOptions options = *model->options;
    options.need = FP8_NEED_HEADERS;
    Fp8File *file = fp8_model_open_file(model, name);
    const bool readable = file && fp8_container_read(file, model->arena, &options);
    *tensors = readable ? file->tensors : (Fp8Tensors){0};
    return readable || !fp8_error_is_transient(model->arena->error);
}

static bool is_named_as_weights(const char *name) {
    return fp8_is_index_name(name) ||
           (is_safetensors_shard(name) &&
            (fp8_is_variant_name(name) ||
             fp8_matches_any(fp8_base_name(name), "model.* model-* *pytorch_model*")));
}

// Whether the safetensors beside pickled weights are no copy of them, but a value head or the like.
static bool are_additions(bool *additions, Fp8Model *model, const Fp8Strings *names) {
    const char *pickled = NULL, *other = NULL;
    *additions = false;
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->items[i];
        if (is_named_as_weights(name))
            return true;
        other = is_safetensors_shard(name) ? name : other;
        pickled = !pickled && is_pickled_shard(name) ? name : pickled;
    }
    if (!pickled || !other)
        return true;
    Fp8Tensors weights, others;
    Fp8Names known = {0};
    if (!peek(&weights, model, pickled))
        return false;
    if (!weights.count)
        return fp8_findings_add(&model->findings, model->arena, FP8_NOTE, model->path, NULL,
                                "%s is unreadable, so %s is taken for the model's weights; if it "
                                "is not, download the former again",
                                pickled, other);
    for (size_t i = 0; i < weights.count; i++)
        if (!fp8_names_put(&known, model->arena, weights.items[i]->name, weights.items[i]))
            return false;
    size_t shared = 0;
    for (size_t i = 0; i < names->count; i++) {
        if (!is_safetensors_shard(names->items[i]))
            continue;
        if (!peek(&others, model, names->items[i]))
            return false;
        for (size_t k = 0; k < others.count; k++)
            shared += fp8_names_get(&known, others.items[k]->name) != NULL;
    }
    // A quantized copy keeps the names of its norms, and an addition may replace an embedding.
    *additions = shared <= weights.count / 16;
    return true;
}

static bool found_nothing(const Reader *reader) {
    return !reader->checkpoint->files.count && !reader->unreadable.count &&
           !reader->checkpoint->index.name;
}

bool fp8_shards_read(Fp8Checkpoint *checkpoint, Fp8Names *taken, Fp8Model *model,
                     const char *folder, const Fp8Strings *names, const char *index_name) {
    Reader reader = {.model = model, .checkpoint = checkpoint, .taken = taken, .folder = folder};
    const size_t left_out = model->left_out.count;
    reader.family = index_name && !fp8_is_index_name(index_name) ? &pickles : &safetensors;
    bool additions = false;
    if (!index_name && !are_additions(&additions, model, names))
        return false;
    if (index_name ? !read_indexed(&reader, index_name, NULL)
                   : (!additions && !read_family(&reader, &safetensors, names)) ||
                         (found_nothing(&reader) && !read_family(&reader, &pickles, names)))
        return false;
    if (found_nothing(&reader))
        return model->left_out.count == left_out ||
               fp8_findings_add(
                   &model->findings, model->arena, FP8_BROKEN, model->path, NULL,
                   "the folder holds statistics but no weights; name a model's own folder");
    if (reader.family != &pickles)
        return true;
    for (size_t i = 0; i < checkpoint->files.count; i++)
        if (!rename_pickled(&checkpoint->files.items[i]->name, model))
            return false;
    return !checkpoint->index.name || rename_pickled(&checkpoint->index.name, model);
}

bool fp8_shards_name(Fp8ShardNames *names, Fp8Arena *arena, const Fp8Checkpoint *checkpoint) {
    const bool is_indexed = checkpoint->index.json;
    const char *name = is_indexed ? checkpoint->index.name : checkpoint->files.items[0]->name;
    const char *base = fp8_base_name(name);
    const bool is_named =
        is_indexed || fp8_matches_any(base, "diffusion_pytorch_model* consolidated*");
    const char *const variants[] = {".fp16", ".bf16", ".fp32", ".fp8", ".ema", ".non_ema", ""};
    const char *const *variant = variants;
    while (!strstr(base, *variant))
        variant++;
    const int length = (int)(base - name + (is_named ? strcspn(base, is_indexed ? "." : ".-") : 0));
    const char *usual = is_named ? "" : "model";
    return (names->stem = fp8_arena_print(arena, "%.*s%s%s", length, name, usual, *variant)) &&
           (names->index = is_indexed ? name
                                      : fp8_arena_print(arena, "%.*s%s.safetensors.index%s.json",
                                                        length, name, usual, *variant));
}
