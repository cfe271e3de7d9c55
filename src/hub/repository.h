// A repository at one commit: its files and folders.
#pragma once

#include <pthread.h>

#include "base/names.h"
#include "hub/address.h"
#include "hub/http.h"
#include "io/remote.h"

typedef struct Fp8Repository Fp8Repository;

typedef struct {
    Fp8Repository *repository;
    const char *path; // "" for the root
    bool is_folder;
    Fp8Strings names; // of a folder's entries
    uint64_t size;
    const char *hash;  // of a file's contents, as the Hub names them; may be ""
    Fp8Remote *remote; // once it is asked for
    bool is_missing;   // from the cache, while nothing can be fetched

    // What the requests for it have shown, guarded by the repository's lock.
    Fp8Text shortcut;
    double shortcut_time;
    bool shortcuts_fail;
    uint64_t tag; // a hash of its ETag; 0 until one is seen
} Fp8HubEntry;

struct Fp8Repository {
    const Fp8HubEnvironment *environment;
    const Fp8Curl *curl;
    Fp8Address address;
    const char *cache; // its folder there, which may not exist
    const char *commit;
    Fp8Names entries; // by path
    FP8_LIST(Fp8HubEntry *) files;
    bool is_from_cache;      // so only what lies there is listed
    const char *warning;     // may be NULL
    const Fp8Error *failure; // why it could not be listed; else NULL
    pthread_mutex_t lock;
    _Atomic uint64_t fetched_bytes;
};

bool fp8_is_hash(const char *text, size_t digits); // in lower-case hexadecimal

// Adds the folders above it too. The strings must last. A path that leaves the repository, or
// clashes with another, is refused.
bool fp8_repository_add(Fp8Repository *repository, Fp8Arena *arena, const char *path, uint64_t size,
                        const char *hash);
