#include "base/arena.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/checked.h"

typedef struct Fp8ArenaBlock {
    struct Fp8ArenaBlock *next;
    size_t mapped_bytes; // 0 if it is from calloc
    alignas(max_align_t) char bytes[];
} Block;

typedef struct Fp8ArenaGift {
    struct Fp8ArenaGift *next;
    void *memory;
} Gift;

// Under a sanitizer each allocation is a block, so that overruns show.
#if defined(__SANITIZE_ADDRESS__) || defined(FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
enum { BLOCK_BYTES = 0 };
#define MAPPED_FROM_BYTES SIZE_MAX
#else
enum { BLOCK_BYTES = 256 << 10, MAPPED_FROM_BYTES = 512 << 10 };
#endif

// A large block goes back to the system when it is freed. In the heap it would leave a hole that
// stays resident, and that the next large one is unlikely to fit.
static Block *new_block(size_t bytes) {
    if (bytes < MAPPED_FROM_BYTES)
        return calloc(1, sizeof(Block) + bytes);
    Block *block = mmap(NULL, sizeof(Block) + bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED)
        return NULL;
    block->mapped_bytes = sizeof(Block) + bytes;
    return block;
}

static void free_block(Block *block) {
    if (block->mapped_bytes)
        munmap(block, block->mapped_bytes);
    else
        free(block);
}

void *fp8_arena_alloc(Fp8Arena *arena, size_t count, size_t size) {
    uint64_t bytes;
    if (!fp8_checked_multiply(&bytes, count, size))
        bytes = FP8_MAX_SIZE;
    // A type's alignment divides its size.
    const size_t alignment = size % alignof(max_align_t) ? alignof(uint64_t) : alignof(max_align_t);
    const size_t rounded = fp8_round_up(fp8_max(bytes, 1), alignment);
    if (rounded <= arena->free_bytes) {
        arena->free_bytes = (arena->free_bytes - rounded) & -alignment;
        return arena->blocks->bytes + arena->free_bytes;
    }
    if (arena->cancel && arena->cancel->requested && !fp8_keep_going(arena->cancel, arena->error))
        return NULL;
    const bool shared = rounded <= BLOCK_BYTES / 4;
    Block *block = new_block(shared ? BLOCK_BYTES : bytes);
    if (!block) {
        (void)FP8_FAIL_MEMORY(arena->error);
        return NULL;
    }
    // The first block is the one with room left, so a large allocation goes behind it.
    Block **link = shared || !arena->blocks ? &arena->blocks : &arena->blocks->next;
    block->next = *link;
    *link = block;
    if (!shared)
        return block->bytes;
    arena->free_bytes = BLOCK_BYTES - rounded;
    return block->bytes + arena->free_bytes;
}

char *fp8_arena_join(Fp8Arena *arena, const char *stem, size_t length, const char *suffix) {
    const size_t size = strlen(suffix) + 1;
    char *joined = fp8_arena_alloc(arena, length + size, 1);
    if (joined)
        memcpy(mempcpy(joined, stem, length), suffix, size);
    return joined;
}

char *fp8_arena_string(Fp8Arena *arena, const char *string) {
    return fp8_arena_copy(arena, string, strlen(string));
}

char *fp8_arena_copy(Fp8Arena *arena, const void *bytes, size_t size) {
    char *copy = fp8_arena_alloc(arena, size + 1, 1);
    return copy && size ? memcpy(copy, bytes, size) : copy;
}

char *fp8_arena_print(Fp8Arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = fp8_arena_alloc(arena, size, 1);
    va_start(arguments, format);
    if (text)
        vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

bool fp8_arena_grow(Fp8Arena *arena, void *items_address, size_t *capacity, size_t item_size,
                    size_t needed) {
    const size_t larger = fp8_max(2 * *capacity, needed);
    void *items = fp8_arena_alloc(arena, larger, item_size);
    if (!items)
        return false;
    void *old;
    memcpy(&old, items_address, sizeof old);
    if (old)
        memcpy(items, old, *capacity * item_size);
    memcpy(items_address, &items, sizeof items);
    *capacity = larger;
    return true;
}

const void *fp8_arena_constant(Fp8Arena *arena, const void *bytes, size_t size) {
    for (size_t i = 0; i < fp8_min(arena->constant_count, FP8_RECENT_CONSTANTS); i++)
        if (arena->constants[i].size == size && memcmp(arena->constants[i].bytes, bytes, size) == 0)
            return arena->constants[i].bytes;
    void *copy = fp8_arena_alloc(arena, 1, size);
    if (!copy)
        return NULL;
    const size_t oldest = arena->constant_count++ % FP8_RECENT_CONSTANTS;
    arena->constants[oldest].bytes = memcpy(copy, bytes, size);
    arena->constants[oldest].size = size;
    return copy;
}

bool fp8_arena_adopt(Fp8Arena *arena, void *memory) {
    Gift *gift = FP8_NEW(arena, Gift, 1);
    if (!gift) {
        free(memory);
        return false;
    }
    *gift = (Gift){arena->gifts, memory};
    arena->gifts = gift;
    return true;
}

Fp8Arena *fp8_arena_branch(Fp8Arena *arena) {
    Fp8Arena *branch = FP8_NEW(arena, Fp8Arena, 1);
    if (!branch)
        return NULL;
    *branch = fp8_arena_scratch(arena);
    branch->next_branch = arena->branches;
    return arena->branches = branch;
}

void fp8_arena_free(Fp8Arena *arena) {
    for (; arena->branches; arena->branches = arena->branches->next_branch)
        fp8_arena_free(arena->branches);
    for (; arena->gifts; arena->gifts = arena->gifts->next)
        free(arena->gifts->memory);
    while (arena->blocks) {
        Block *next = arena->blocks->next;
        free_block(arena->blocks);
        arena->blocks = next;
    }
    arena->free_bytes = arena->constant_count = 0;
}

static int by_text(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void fp8_strings_sort(Fp8Strings *strings) {
    if (strings->count)
        qsort(strings->items, strings->count, sizeof *strings->items, by_text);
}
