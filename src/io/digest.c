#include "io/digest.h"

#include <string.h>

enum { LANES = 4, STRIDE = 8 * LANES };

typedef uint64_t Lanes __attribute__((vector_size(STRIDE)));

static void add_byte(Fp8Digest *digest, uint8_t byte, uint64_t offset) {
    const uint64_t word = (uint64_t)byte << offset % 4 * 8;
    digest->sum += word;
    digest->weighted_sum += word * (offset / 4);
}

// Running sums stand in for the multiplications: `running` counts a word once for each stride from
// its own to the last.
static void add_lane(Fp8Digest *digest, uint64_t sum, uint64_t running, uint64_t index_past_end) {
    digest->sum += sum;
    digest->weighted_sum += sum * index_past_end - running * (STRIDE / 4);
}

#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__) && !defined(__clang__)
__attribute__((target_clones("avx2", "default")))
#endif
static void
add_strides(Fp8Digest *digest, const uint8_t *bytes, size_t count, uint64_t offset) {
    Lanes pairs = {0}, pairs_running = {0}, odd = {0}, odd_running = {0};
    for (size_t i = 0; i < count; i++) {
        Lanes words;
        memcpy(&words, bytes + i * STRIDE, STRIDE);
        pairs += words;
        pairs_running += pairs;
        odd += words >> 32;
        odd_running += odd;
    }
    for (uint64_t lane = 0; lane < LANES; lane++) {
        const uint64_t index = (offset + count * STRIDE) / 4 + 2 * lane;
        add_lane(digest, pairs[lane] - (odd[lane] << 32),
                 pairs_running[lane] - (odd_running[lane] << 32), index);
        add_lane(digest, odd[lane], odd_running[lane], index + 1);
    }
}

void fp8_digest_add(Fp8Digest *digest, const uint8_t *bytes, size_t size, uint64_t offset) {
    size_t done = 0;
    for (; done < size && (offset + done) % 4; done++)
        add_byte(digest, bytes[done], offset + done);
    const size_t strides = (size - done) / STRIDE;
    add_strides(digest, bytes + done, strides, offset + done);
    for (done += strides * STRIDE; done < size; done++)
        add_byte(digest, bytes[done], offset + done);
}
