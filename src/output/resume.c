#include "output/resume.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/checked.h"
#include "io/descriptor.h"
#include "io/replace.h"

enum { READ_BYTES = 512 << 10 };

typedef struct {
    uint64_t checksum; // of what follows
    uint64_t fingerprint;
    Fp8Digest digest;
    Fp8Stats stats[]; // one for each task
} Record;

// The change time too, since a program can set the modification time back.
static uint64_t hash_source(uint64_t hash, const Fp8Source *source) {
    const char *version = fp8_source_version(source);
    if (version)
        return fp8_quick_hash(hash, version, strlen(version));
    const struct stat *status = fp8_source_status(source);
    const int64_t identity[] = {status->st_size, status->st_mtim.tv_sec, status->st_mtim.tv_nsec,
                                status->st_ctim.tv_sec, status->st_ctim.tv_nsec};
    return fp8_quick_hash(hash, identity, sizeof identity);
}

// The config decides some of this, and it is no source.
static uint64_t hash_packing(uint64_t hash, const Fp8Packing *packing) {
    const uint64_t rules[] = {packing->codes.bits, packing->codes.weave.axis, packing->zero_rule,
                              packing->may_reorder};
    hash = fp8_quick_hash(hash, rules, sizeof rules);
    const Fp8Tensor *tensors[] = {packing->zeros.tensor, packing->order};
    for (size_t i = 0; i < FP8_COUNT(tensors); i++)
        if (tensors[i])
            hash = hash_source(fp8_quick_hash(hash, &tensors[i]->offset, sizeof tensors[i]->offset),
                               tensors[i]->file->source);
    return hash;
}

static uint64_t hash_delta(uint64_t hash, const Fp8Delta *delta) {
    for (size_t i = 0; i < delta->terms.count; i++) {
        const Fp8DeltaTerm *term = &delta->terms.items[i];
        const uint64_t place[] = {term->up->offset, term->down->offset, term->first_row, term->rank,
                                  term->transposed};
        hash = fp8_quick_hash(fp8_quick_hash(hash, place, sizeof place), &term->factor,
                              sizeof term->factor);
        hash = hash_source(hash, term->up->file->source);
    }
    return hash;
}

static uint64_t hash_operand(uint64_t hash, const Fp8Operand *operand) {
    const Fp8Weight *weight = operand->weight;
    if (!weight)
        return hash;
    const uint64_t geometry[] = {operand->row,       operand->col,        weight->block.rows,
                                 weight->block.cols, weight->matrix_rows, weight->global_divides};
    hash = fp8_quick_hash(hash, geometry, sizeof geometry);
    const Fp8Plane global = weight->global ? fp8_plane_of(weight->global) : (Fp8Plane){0};
    const Fp8Plane *planes[] = {&weight->codes, &weight->scales, &global};
    for (size_t i = 0; i < FP8_COUNT(planes) && planes[i]->tensor; i++) {
        const Fp8Plane *plane = planes[i];
        const uint64_t place[] = {plane->tensor->offset,  plane->format,     plane->cols,
                                  plane->transposed_rows, plane->high_first, plane->tiled};
        hash = fp8_quick_hash(hash, place, sizeof place);
        if (plane->tensor->file->source)
            hash = hash_source(hash, plane->tensor->file->source);
    }
    hash = weight->delta ? hash_delta(hash, weight->delta) : hash;
    return weight->codes.packing ? hash_packing(hash, weight->codes.packing) : hash;
}

static uint64_t hash_inputs(uint64_t hash, const Fp8Task *task) {
    hash = fp8_quick_hash(hash, &task->transform, sizeof task->transform);
    hash = fp8_quick_hash(hash, (const uint64_t[]){task->rows, task->cols}, 2 * sizeof(uint64_t));
    if (task->statistics)
        hash = hash_source(hash, task->statistics->moments->source);
    for (int i = 0; i < FP8_MAX_OPERANDS; i++)
        hash = hash_operand(hash, &task->operands[i]);
    return hash;
}

static uint64_t hash_text(uint64_t hash, const char *text) {
    return fp8_quick_hash(hash, text, strlen(text) + 1);
}

// What the header says, which takes much less time than composing it.
static uint64_t hash_header(uint64_t hash, const Fp8File *file) {
    for (size_t i = 0; i < file->metadata.count; i++)
        hash =
            hash_text(hash_text(hash, file->metadata.items[i].key), file->metadata.items[i].value);
    for (size_t i = 0; i < file->tensors.count; i++) {
        const Fp8Tensor *tensor = file->tensors.items[i];
        hash = hash_text(hash_text(hash, tensor->name), tensor->dtype->name);
        hash = fp8_quick_hash(hash, &tensor->shape->rank, sizeof tensor->shape->rank);
        hash = fp8_quick_hash(hash, tensor->shape->dims, tensor->shape->rank * sizeof(uint64_t));
    }
    return hash;
}

// Of all that decides the output's bytes. A partner's input does too, wherever its output goes.
static uint64_t fingerprint_of(const Fp8Output *output) {
    uint64_t hash = hash_header(hash_text(FP8_HASH_START, FP8_VERSION), &output->file);
    for (size_t i = 0; i < output->framing.literals.count; i++)
        hash = fp8_quick_hash(hash, output->framing.literals.items[i].bytes,
                              output->framing.literals.items[i].size);
    for (size_t i = 0; i < output->tasks.count; i++) {
        const Fp8Task *task = output->tasks.items[i];
        hash = hash_operand(hash_inputs(hash, task), &task->output);
        for (size_t k = 0; task->partners && k < task->partners->count; k++)
            hash = hash_inputs(hash, task->partners->items[k]);
    }
    return hash;
}

static size_t record_bytes(const Fp8Output *output) {
    return sizeof(Record) + output->tasks.count * sizeof(Fp8Stats);
}

static uint64_t checksum_of(const Record *record, size_t size) {
    return fp8_hash(FP8_HASH_START, (const char *)record + sizeof record->checksum,
                    size - sizeof record->checksum);
}

typedef struct {
    const Record *start;
    const Fp8Tasks *tasks;
    const Fp8Results *results;
} Draft;

static const Fp8Stats *stats_in(const Draft *draft, size_t index) {
    return &draft->results->tasks[draft->tasks->items[index]->index].stats;
}

static void compose_record(Fp8Text *text, const void *subject) {
    const Draft *draft = subject;
    fp8_text_append(text, draft->start, sizeof *draft->start);
    for (size_t i = 0; i < draft->tasks->count; i++)
        fp8_text_append(text, stats_in(draft, i), sizeof(Fp8Stats));
}

bool fp8_resume_write(const char *path, const Fp8Output *output, Fp8Digest digest,
                      const Fp8Results *results, Fp8Error *error) {
    Record start = {.fingerprint = fingerprint_of(output), .digest = digest};
    const Draft draft = {&start, &output->tasks, results};
    start.checksum = checksum_of(&start, sizeof start);
    for (size_t i = 0; i < output->tasks.count; i++)
        start.checksum = fp8_hash(start.checksum, stats_in(&draft, i), sizeof(Fp8Stats));
    return fp8_file_replace_with(path, (Fp8Composition){compose_record, &draft}, NULL, error);
}

// Whatever goes wrong below only means that the shard is made again.
static bool read_record(Record *record, size_t size, const char *path) {
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return false;
    Fp8Error ignored;
    size_t got;
    const bool ok = fp8_read_at(fd, record, size, 0, &got, &ignored) && got == size;
    close(fd);
    return ok && record->checksum == checksum_of(record, size);
}

static bool shard_matches(const char *path, uint64_t size, Fp8Digest expected,
                          const Fp8Cancel *cancel) {
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    uint8_t *bytes = malloc(READ_BYTES);
    Fp8Digest digest = {0};
    Fp8Error ignored;
    uint64_t offset = 0;
    bool ok = fd >= 0 && bytes;
    for (size_t got = 1; ok && got; offset += got) {
        ok = fp8_keep_going(cancel, &ignored) &&
             fp8_read_at(fd, bytes, READ_BYTES, offset, &got, &ignored);
        fp8_digest_add(&digest, bytes, ok ? got : 0, offset);
    }
    if (fd >= 0)
        close(fd);
    free(bytes);
    return ok && offset == size && digest.sum == expected.sum &&
           digest.weighted_sum == expected.weighted_sum;
}

bool fp8_resume_restore(Fp8Results *results, const Fp8Output *output, const char *path,
                        const char *shard_path, const Fp8Cancel *cancel) {
    const size_t size = record_bytes(output);
    Record *record = calloc(1, size);
    const bool matches =
        record && read_record(record, size, path) &&
        record->fingerprint == fingerprint_of(output) &&
        (!shard_path || shard_matches(shard_path, output->framing.bytes, record->digest, cancel));
    for (size_t i = 0; matches && i < output->tasks.count; i++)
        results->tasks[output->tasks.items[i]->index].stats = record->stats[i];
    free(record);
    return matches;
}
