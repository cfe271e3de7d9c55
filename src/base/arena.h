// Memory for headers and plans: taken bit by bit, freed at once. Not thread-safe.
// Every function returns NULL or false if memory ran out, and has then filled the arena's error.
#pragma once

#include <stddef.h>

#include "base/cancel.h"

enum { FP8_RECENT_CONSTANTS = 16 };

typedef struct Fp8Arena {
    struct Fp8ArenaBlock *blocks;
    size_t free_bytes;
    struct Fp8ArenaGift *gifts;
    struct Fp8Arena *branches, *next_branch;
    struct {
        const void *bytes;
        size_t size;
    } constants[FP8_RECENT_CONSTANTS];
    size_t constant_count;
    Fp8Error *error;
    // If set, growing fails too once a stop is requested. That makes every pass over the tensors
    // stop promptly, so it must be NULL for work that has to be finished, such as cleaning up.
    const Fp8Cancel *cancel;
} Fp8Arena;

// For what one pass needs only while it runs. It fails and stops as `arena` does.
static inline Fp8Arena fp8_arena_scratch(const Fp8Arena *arena) {
    return (Fp8Arena){.error = arena->error, .cancel = arena->cancel};
}

// Likewise, but it is freed with `arena` at the latest.
Fp8Arena *fp8_arena_branch(Fp8Arena *arena);

void *fp8_arena_alloc(Fp8Arena *arena, size_t count, size_t size);     // zeroed
char *fp8_arena_copy(Fp8Arena *arena, const void *bytes, size_t size); // with a NUL added
char *fp8_arena_string(Fp8Arena *arena, const char *string);
char *fp8_arena_join(Fp8Arena *arena, const char *stem, size_t length, const char *suffix);
FP8_PRINTF(2) char *fp8_arena_print(Fp8Arena *arena, const char *format, ...);
// A copy that never changes, so that a recent one with the same bytes serves again.
const void *fp8_arena_constant(Fp8Arena *arena, const void *bytes, size_t size);
bool fp8_arena_adopt(Fp8Arena *arena, void *memory); // from malloc; freed at once on failure
void fp8_arena_free(Fp8Arena *arena);

#define FP8_NEW(arena, Type, count) ((Type *)fp8_arena_alloc(arena, count, sizeof(Type)))

// A growable array, empty when zeroed. Appending may move the items.
#define FP8_LIST(Type)                                        \
    struct {                                                  \
        Type *items; /* NOLINT(bugprone-macro-parentheses) */ \
        size_t count, capacity;                               \
    }

bool fp8_arena_grow(Fp8Arena *arena, void *items_address, size_t *capacity, size_t item_size,
                    size_t needed);

// Growing leaves the old items behind in the arena, which a long list avoids by reserving.
#define FP8_RESERVE(arena, list, more)                                                         \
    ((list).count + (more) <= (list).capacity ||                                               \
     fp8_arena_grow(arena, &(list).items, &(list).capacity, sizeof(__typeof__(*(list).items)), \
                    (list).count + (more)))

#define FP8_APPEND(arena, list, ...) \
    (FP8_RESERVE(arena, list, 1) && ((list).items[(list).count++] = (__VA_ARGS__), true))

typedef FP8_LIST(const char *) Fp8Strings;

void fp8_strings_sort(Fp8Strings *strings);
