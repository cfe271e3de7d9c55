// A config's list of modules, such as `ignore` or `targets`, read as loaders read it.
#pragma once

#include "base/automaton.h"
#include "base/json.h"

// Empty when zeroed.
typedef struct {
    Fp8Names exact;
    Fp8Automaton patterns;
    Fp8Automaton fragments; // which only some loaders match
    bool may_list_all;
    bool has_unread; // entries that are beyond us, so no name can be called unlisted
} Fp8ModuleList;

typedef enum {
    FP8_ENTRIES_WHOLE,     // names, and "re:" patterns anchored at the start
    FP8_ENTRIES_FRAGMENTS, // also parts of names and globs, as in the fp8 layout
    FP8_ENTRIES_SDNQ, // the start of a name after a dot, a name, one part, or a glob on its start
} Fp8EntrySyntax;

bool fp8_module_list_add(Fp8ModuleList *list, Fp8Arena *arena, const cJSON *entries,
                         Fp8EntrySyntax syntax);

// By every loader's reading, and by any one's.
bool fp8_surely_lists(Fp8ModuleList *list, const char *name);
bool fp8_may_list(Fp8ModuleList *list, const char *name);
