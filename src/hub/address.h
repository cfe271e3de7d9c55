// Addresses of the form hf://OWNER/NAME[@REVISION][/FILE].
#pragma once

#include "base/text.h"

#define FP8_HUB_PREFIX "hf://"

typedef struct {
    const char *owner, *name;
    const char *revision; // "main" if none is given
    const char *file;     // or folder; "" for the whole repository
} Fp8Address;

bool fp8_is_hub_address(const char *path); // accepts NULL
bool fp8_address_parse(Fp8Address *address, Fp8Arena *arena, const char *text);

// What the user may have meant by a path that does not exist; "" if it is like no repository.
Fp8Label fp8_address_guess(const char *path);

// False for one that is empty or absolute, or has a part that is empty, "." or "..".
bool fp8_is_plain_relative_path(const char *path);

void fp8_text_add_url_encoded(Fp8Text *text, const char *string, bool keeps_slashes);
