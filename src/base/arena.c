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
    size_t mapped_bytes; // 0 if it came from calloc
    alignas(max_align_t) char bytes[];
} Block;

enum { HUGE_PAGE = 2 << 20, LARGEST_BLOCK = 8 << 20 };

// Blocks grow with the arena. Under a sanitizer each piece is a block, so that overruns show.
static size_t block_bytes(const Fp8Arena *arena) {
#if defined(__SANITIZE_ADDRESS__) || defined(FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
    (void)arena;
    return 0;
#else
    return arena->total_bytes < HUGE_PAGE ? 64 << 10 : LARGEST_BLOCK - sizeof(Block);
#endif
}

// With tens of thousands of tensors, faults on small pages would be a quarter of the planning time.
static Block *new_block(const Fp8Arena *arena, size_t size) {
    size += sizeof(Block);
    if (size < HUGE_PAGE || !block_bytes(arena))
        return calloc(1, size);
    Block *block = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED)
        return NULL;
    (void)madvise(block, size, MADV_HUGEPAGE);
    block->mapped_bytes = size;
    return block;
}

void *fp8_arena_alloc(Fp8Arena *arena, size_t count, size_t size) {
    uint64_t bytes;
    if (!fp8_checked_multiply(&bytes, count, size))
        bytes = FP8_MAX_SIZE;
    const size_t rounded = fp8_round_up(fp8_max(bytes, 1), alignof(max_align_t));
    arena->total_bytes += rounded;
    if (rounded <= arena->free_bytes) {
        arena->free_bytes -= rounded;
        return arena->blocks->bytes + arena->free_bytes;
    }
    const size_t usual = block_bytes(arena);
    const bool shared = rounded <= usual / 4;
    Block *block = new_block(arena, shared ? usual : bytes);
    if (!block) {
        (void)FP8_FAIL_MEMORY(arena->error);
        return NULL;
    }
    // The first block is the one with room left, so a large piece goes behind it.
    Block **link = shared || !arena->blocks ? &arena->blocks : &arena->blocks->next;
    block->next = *link;
    *link = block;
    if (!shared)
        return block->bytes;
    arena->free_bytes = usual - rounded;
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

bool fp8_arena_grow(Fp8Arena *arena, void *items_address, size_t *capacity, size_t item_size) {
    const size_t larger = *capacity ? 2 * *capacity : 4;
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

void fp8_arena_adopt(Fp8Arena *arena, Fp8Arena *other) {
    Block **link = arena->blocks ? &arena->blocks->next : &arena->blocks;
    for (Block *block; (block = other->blocks);) {
        other->blocks = block->next;
        block->next = *link;
        *link = block;
    }
    arena->total_bytes += other->total_bytes;
    other->free_bytes = other->total_bytes = 0;
}

void fp8_arena_free(Fp8Arena *arena) {
    while (arena->blocks) {
        Block *next = arena->blocks->next;
        if (arena->blocks->mapped_bytes)
            munmap(arena->blocks, arena->blocks->mapped_bytes);
        else
            free(arena->blocks);
        arena->blocks = next;
    }
    arena->free_bytes = arena->total_bytes = 0;
}

static int by_text(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void fp8_strings_sort(Fp8Strings *strings) {
    if (strings->count)
        qsort(strings->items, strings->count, sizeof *strings->items, by_text);
}
