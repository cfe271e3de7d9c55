// What the environment says about the Hub, by the rules of huggingface_hub.
#pragma once

#include "base/arena.h"

typedef struct {
    const char *endpoint; // without a final slash
    const char *origin;   // its scheme, host and port, with one
    const char *site;     // its host and port alone, for messages
    const char *token;    // NULL if none is to be sent
    const char *cache;
    const char *certificate_file, *certificate_folder; // NULL for the system's
    bool is_offline;
    double listing_patience, download_patience; // seconds of silence that end a try
} Fp8HubEnvironment;

bool fp8_hub_environment_read(Fp8HubEnvironment *environment, Fp8Arena *arena);

// A small file's text without the white space around it; "" if it cannot be read. NULL if memory
// ran out.
const char *fp8_read_word(Fp8Arena *arena, const char *path);
