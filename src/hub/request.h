// A request to the Hub, followed through its redirects and tried again by the Hub's rules.
#pragma once

#include "hub/http.h"

// Its owner fills the exchange's first part, and puts this first in a record of its own.
typedef struct Fp8HubRequest {
    Fp8Exchange exchange;
    const Fp8HubEnvironment *environment;
    const char *url;
    Fp8Error *error;
    // Before each try. Returns whether the last one got any further.
    bool (*restart)(struct Fp8HubRequest *request);
    // Judges the headers of a redirect, or of a success before its body; may be NULL.
    bool (*check)(struct Fp8HubRequest *request);
    bool (*take)(struct Fp8HubRequest *request, const uint8_t *bytes, size_t size);
    bool has_enough;       // set by `take`, to leave before the end
    bool is_first_contact; // so a host that cannot be reached is no passing trouble
    Fp8Text shortcut; // where `url` led before, to be tried first; afterwards, where it led now

    bool shortcut_refused;
    bool is_unavailable; // it failed for want of an answer, and not by one
    bool is_checked, has_failed;
} Fp8HubRequest;

// Free the request in either case. Every error counts as one that another run may not meet.
bool fp8_hub_request(Fp8HubRequest *request, Fp8Connection *connection);
void fp8_hub_request_free(Fp8HubRequest *request);

#define FP8_FAIL_HUB(error, ...) FP8_FAIL_AS(error, FP8_ERROR_SYSTEM, __VA_ARGS__)
#define FP8_CHECK_THE_WAY "; run again, and check HF_ENDPOINT and any proxy if it stays so"
