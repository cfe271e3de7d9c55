// What readers ask of a path, answered for local ones and for hf:// addresses alike. Only such an
// address makes anything here read the environment, load libcurl or touch the network. A repository
// is pinned to a commit when it is first named, and stays so. For one thread; `hub` may be NULL,
// and then every path is local.
#pragma once

#include "hub/address.h"
#include "io/source.h"

typedef struct Fp8Hub Fp8Hub;

typedef enum { FP8_NO_ENTRY, FP8_FILE_ENTRY, FP8_FOLDER_ENTRY, FP8_OTHER_ENTRY } Fp8EntryKind;

bool fp8_hub_open(Fp8Hub **hub, const Fp8Cancel *cancel, Fp8Error *error);
void fp8_hub_close(Fp8Hub *hub); // after its sources

// A dangling link is an other entry. What cannot be looked up is none, and opening it tells why.
Fp8EntryKind fp8_entry_kind(Fp8Hub *hub, const char *path);

static inline bool fp8_entry_exists(Fp8Hub *hub, const char *path) {
    return fp8_entry_kind(hub, path) != FP8_NO_ENTRY;
}

static inline bool fp8_entry_is_folder(Fp8Hub *hub, const char *path) {
    return fp8_entry_kind(hub, path) == FP8_FOLDER_ENTRY;
}

// Fails for an address that leads nowhere. A local path passes.
bool fp8_entry_check(Fp8Hub *hub, const char *path, Fp8Error *error);

// As fp8_folder_list and fp8_source_open.
bool fp8_entry_list(Fp8Strings *names, Fp8Hub *hub, Fp8Arena *arena, const char *path);
bool fp8_entry_open(Fp8Source **source, Fp8Hub *hub, const char *path, bool stay_open,
                    const Fp8Cancel *cancel, Fp8Error *error);

// Says that a file will be opened soon, so that the headers of many come side by side.
void fp8_entry_expect(Fp8Hub *hub, const char *path, Fp8HeaderEnd *header_end);

// The path itself, or where the Hub's cache has or would have it. NULL if memory ran out.
const char *fp8_entry_place(Fp8Hub *hub, Fp8Arena *arena, const char *path);

const char *fp8_entry_commit(Fp8Hub *hub, const char *path); // NULL for a local one

typedef struct {
    const char *repository, *revision, *commit;
    const char *warning; // may be NULL
    uint64_t fetched_bytes;
} Fp8HubUse;

typedef FP8_LIST(Fp8HubUse) Fp8HubUses;

// The repositories that were pinned, with copies of their strings.
bool fp8_hub_uses(Fp8HubUses *uses, Fp8Arena *arena, const Fp8Hub *hub);
