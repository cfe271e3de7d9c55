// The input is laid over the record of a finished shard with XOR, before --resume reads it. Its
// first byte says whether the record's checksum is then made to fit, so that the rest is believed.
#include <glob.h>
#include <stdio.h>
#include <string.h>

#include "base/names.h"
#include "harness.h"

enum { MAX_RECORD_BYTES = 4096 };

static void alter_record(const uint8_t *mask, size_t mask_size, bool reseal) {
    glob_t found;
    REQUIRE(glob(".out.partial/*.record", 0, NULL, &found) == 0);
    uint8_t record[MAX_RECORD_BYTES];
    FILE *file = fopen(found.gl_pathv[0], "rb");
    const size_t size = fread(record, 1, sizeof record, file);
    fclose(file);
    for (size_t i = 0; i < size && i < mask_size; i++)
        record[i] ^= mask[i];
    uint64_t checksum;
    checksum = fp8_hash(FP8_HASH_START, record + sizeof checksum, size - sizeof checksum);
    if (reseal)
        memcpy(record, &checksum, sizeof checksum);
    // A mask longer than the record cuts it.
    fuzz_write(found.gl_pathv[0], record, mask_size > size ? mask_size % (size + 1) : size);
    globfree(&found);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size == 0)
        return 0;
    fuzz_clear();
    fuzz_copy_fixture("in", "wide");
    REQUIRE(fuzz_run("quantize in -o out --part 1/1 --no-report") == FP8_OK);
    alter_record(data + 1, size - 1, data[0] & 1);
    REQUIRE(fuzz_run("quantize in -o out --resume --html page.html") == FP8_OK);
    // With the output there, this succeeds only if a fresh conversion has the same bytes.
    REQUIRE(fuzz_run("quantize in -o out --resume --no-report") == FP8_OK);
    return 0;
}
