// One HTTP request and its response, through libcurl, which is loaded only here. Redirects and
// further tries are the caller's.
#pragma once

#include "base/text.h"
#include "hub/environment.h"
#include "io/ranges.h"

typedef struct Fp8Curl Fp8Curl;
typedef struct Fp8Connection Fp8Connection; // for one thread at a time

bool fp8_curl_load(const Fp8Curl **curl, Fp8Arena *arena);
bool fp8_connection_open(Fp8Connection **connection, const Fp8Curl *curl,
                         const Fp8HubEnvironment *environment, Fp8Error *error);
void fp8_connection_close(Fp8Connection *connection);

typedef enum {
    FP8_HTTP_COMPLETE,
    FP8_HTTP_LEFT, // by the listener, or at a request to stop
    FP8_HTTP_BROKEN,
    FP8_HTTP_UNREACHED,
    FP8_HTTP_HOPELESS, // such as a certificate that is not trusted
} Fp8HttpEnd;

typedef struct Fp8Exchange {
    const char *url;
    Fp8Range range;  // empty for the whole
    double patience; // seconds of silence
    const Fp8Cancel *cancel;
    // Hears the body of a success, and returns whether to go on.
    bool (*listen)(struct Fp8Exchange *exchange, const uint8_t *bytes, size_t size);

    int status;
    Fp8Text headers;
    const char *redirect; // absolute, and valid until the connection's next request; may be NULL
    Fp8Label trouble;     // why it did not complete
} Fp8Exchange;

// Only the endpoint's own origin gets the token. Free `headers` afterwards.
Fp8HttpEnd fp8_http_get(Fp8Connection *connection, Fp8Exchange *exchange);

const char *fp8_http_header(const Fp8Exchange *exchange, const char *name); // "" if there is none

// For a header that may come several times. `*at` starts as 0; NULL after the last.
const char *fp8_http_next_header(const Fp8Exchange *exchange, const char *name, size_t *at);
