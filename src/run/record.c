#include "run/record.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "io/descriptor.h"
#include "io/replace.h"

enum { READ_BYTES = 512 << 10 };

typedef struct {
    uint64_t checksum; // of what follows
    uint64_t fingerprint;
    Fp8Digest digest;
    Fp8Stats stats[]; // one for each task
} Record;

static uint64_t hash_operand(uint64_t hash, const Fp8Operand *operand) {
    const Fp8Weight *weight = operand->weight;
    if (!weight)
        return hash;
    const uint64_t geometry[] = {operand->row,          operand->col,
                                 weight->block.rows,    weight->block.cols,
                                 weight->codes.format,  weight->scales.format,
                                 weight->outer_divides, weight->codes.high_first,
                                 weight->scales.tiled};
    hash = fp8_hash(hash, geometry, sizeof geometry);
    const Fp8Tensor *tensors[] = {weight->codes.tensor, weight->scales.tensor,
                                  weight->outer.tensor};
    for (size_t i = 0; i < 3 && tensors[i]; i++) {
        // The change time too, since a program can set the modification time back.
        const struct stat *status = fp8_source_status(tensors[i]->file->source);
        const int64_t identity[] = {(int64_t)tensors[i]->offset, status->st_size,
                                    status->st_mtim.tv_sec,      status->st_mtim.tv_nsec,
                                    status->st_ctim.tv_sec,      status->st_ctim.tv_nsec};
        hash = fp8_hash(hash, identity, sizeof identity);
    }
    return hash;
}

// The header holds the recipe, and names and types.
uint64_t fp8_record_fingerprint(const Fp8Output *output) {
    uint64_t hash = fp8_hash(FP8_HASH_START, FP8_VERSION, sizeof FP8_VERSION);
    for (size_t i = 0; i < output->outline.literals.count; i++)
        hash = fp8_hash(hash, output->outline.literals.items[i].bytes,
                        output->outline.literals.items[i].size);
    for (size_t i = 0; i < output->tasks.count; i++) {
        const Fp8Task *task = output->tasks.items[i];
        const Fp8Swiglu swiglu = task->swiglu ? *task->swiglu : (Fp8Swiglu){0};
        const uint64_t settings[] = {task->kind,
                                     task->rows,
                                     task->cols,
                                     task->pairing,
                                     task->rule,
                                     task->overflow,
                                     task->search,
                                     task->stochastic,
                                     task->refuses_nonfinite,
                                     task->noise_key,
                                     swiglu.gated_by_sigmoid,
                                     swiglu.step.format,
                                     fp8_bits(swiglu.alpha),
                                     fp8_bits(swiglu.limit),
                                     fp8_bits(swiglu.up_bias)};
        hash = hash_operand(fp8_hash(hash, settings, sizeof settings), &task->second);
        for (const Fp8Task *member = task->leader; member; member = member->next_partner)
            hash = hash_operand(hash, &member->in);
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

bool fp8_record_write(const char *path, const Fp8Output *output, Fp8Error *error) {
    const size_t size = record_bytes(output);
    Record *record = calloc(1, size);
    if (!record)
        return FP8_FAIL_MEMORY(error);
    record->fingerprint = output->fingerprint;
    record->digest = output->digest;
    for (size_t i = 0; i < output->tasks.count; i++)
        record->stats[i] = output->tasks.items[i]->stats;
    record->checksum = checksum_of(record, size);
    const bool ok = fp8_file_replace(path, record, size, NULL, error);
    free(record);
    return ok;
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

bool fp8_record_restore(Fp8Output *output, const char *path, const char *shard_path,
                        const Fp8Cancel *cancel) {
    const size_t size = record_bytes(output);
    Record *record = calloc(1, size);
    const bool matches = record && read_record(record, size, path) &&
                         record->fingerprint == fp8_record_fingerprint(output) &&
                         shard_matches(shard_path, output->outline.bytes, record->digest, cancel);
    for (size_t i = 0; matches && i < output->tasks.count; i++)
        output->tasks.items[i]->stats = record->stats[i];
    free(record);
    return matches;
}
