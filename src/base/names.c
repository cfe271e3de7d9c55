#include "base/names.h"

#include <strings.h>

#include "base/checked.h"

enum { WORD_BYTES = sizeof(uint64_t) };

typedef struct Fp8NameSlot {
    const char *name;
    const void *value;
    uint64_t hash;
} Slot;

bool fp8_has_extension(const char *path, const char *extension) {
    const size_t length = strlen(path);
    return length >= strlen(extension) &&
           strcasecmp(path + length - strlen(extension), extension) == 0;
}

const char *fp8_base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static bool matches(const char *text, const char *glob, const char *glob_end) {
    const char *after_star = NULL;
    const char *retry = NULL;
    while (*text) {
        if (glob < glob_end && *glob == '*') {
            after_star = ++glob;
            retry = text;
        } else if (glob < glob_end && *glob == *text) {
            glob++;
            text++;
        } else if (!after_star) {
            return false;
        } else if (after_star == glob_end) {
            return true;
        } else {
            glob = after_star;
            text = retry = strchrnul(retry + 1, *glob);
        }
    }
    while (glob < glob_end && *glob == '*')
        glob++;
    return glob == glob_end;
}

bool fp8_matches_any(const char *text, const char *globs) {
    while (*globs) {
        const char *end = strchrnul(globs, ' ');
        if (matches(text, globs, end))
            return true;
        globs = *end ? end + 1 : end;
    }
    return false;
}

uint64_t fp8_hash(uint64_t hash, const void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const uint8_t *)bytes)[i]) * UINT64_C(0x100000001B3);
    return hash;
}

// No two words give the same result, and each of their bits reaches both of its halves.
static uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * UINT64_C(0xBF58476D1CE4E5B9);
    hash = (hash ^ hash >> 32) * UINT64_C(0x94D049BB133111EB);
    return hash ^ hash >> 32;
}

uint64_t fp8_quick_hash(uint64_t hash, const void *bytes, size_t size) {
    const uint8_t *at = bytes;
    for (uint64_t word; size >= WORD_BYTES; at += WORD_BYTES, size -= WORD_BYTES) {
        memcpy(&word, at, WORD_BYTES);
        hash = mix(hash, word);
    }
    return size ? mix(hash, fp8_load_le(at, (int)size)) : hash;
}

// The same wherever the name is parted, so the word in which the parts meet is put together.
static uint64_t hash_joined(const char *stem, size_t length, const char *suffix) {
    const size_t suffix_length = strlen(suffix);
    const size_t left = length % WORD_BYTES;
    const size_t right = left ? fp8_min(WORD_BYTES - left, suffix_length) : 0;
    uint64_t hash = fp8_quick_hash(FP8_HASH_START, stem, length - left);
    if (left)
        hash = mix(hash, fp8_load_le((const uint8_t *)stem + length - left, (int)left) |
                             fp8_load_le((const uint8_t *)suffix, (int)right) << 8 * left);
    return fp8_quick_hash(hash, suffix + right, suffix_length - right);
}

static Slot *find(const Fp8Names *names, uint64_t hash, const char *stem, size_t length,
                  const char *suffix) {
    for (size_t i = hash;; i++) {
        Slot *slot = &names->slots[i & (names->capacity - 1)];
        if (!slot->name || (slot->hash == hash && strncmp(slot->name, stem, length) == 0 &&
                            fp8_equal(slot->name + length, suffix)))
            return slot;
    }
}

bool fp8_names_reserve(Fp8Names *names, Fp8Arena *arena, size_t more) {
    Fp8Names larger = {.count = names->count, .capacity = names->capacity ? names->capacity : 16};
    while (4 * (names->count + more) > 3 * larger.capacity)
        larger.capacity *= 2;
    if (larger.capacity == names->capacity)
        return true;
    if (!(larger.slots = FP8_NEW(arena, Slot, larger.capacity)))
        return false;
    for (size_t i = 0; i < names->capacity; i++)
        if (names->slots[i].name)
            *find(&larger, names->slots[i].hash, "", 0, names->slots[i].name) = names->slots[i];
    *names = larger;
    return true;
}

bool fp8_names_put(Fp8Names *names, Fp8Arena *arena, const char *name, const void *value) {
    if (!fp8_names_reserve(names, arena, 1))
        return false;
    const uint64_t hash = hash_joined("", 0, name);
    Slot *slot = find(names, hash, "", 0, name);
    names->count += !slot->name;
    *slot = (Slot){name, value, hash};
    return true;
}

void *fp8_names_get_joined(const Fp8Names *names, const char *stem, size_t length,
                           const char *suffix) {
    if (!names->count)
        return NULL;
    const uint64_t hash = hash_joined(stem, length, suffix);
    return (void *)find(names, hash, stem, length, suffix)->value;
}

void *fp8_names_get(const Fp8Names *names, const char *name) {
    return fp8_names_get_joined(names, "", 0, name);
}
