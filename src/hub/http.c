#include "hub/http.h"

#define CURL_DISABLE_TYPECHECK
#include <ctype.h>
#include <curl/curl.h>
#include <dlfcn.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "base/names.h"
#include "base/system.h"

enum { MOST_HEADER_BYTES = 1 << 20, MOST_IGNORED_BYTES = 1 << 20, WAIT_MILLISECONDS = 50 };

// clang-format off
#define CURL_FUNCTIONS(X) \
    X(global_init) X(easy_init) X(easy_setopt) X(easy_getinfo) X(easy_strerror) X(easy_cleanup) \
    X(multi_init) X(multi_add_handle) X(multi_remove_handle) X(multi_perform) X(multi_wait) \
    X(multi_info_read) X(multi_cleanup) X(slist_append) X(slist_free_all)
// clang-format on

struct Fp8Curl {
#define MEMBER(name) __typeof__(curl_##name) *(name);
    CURL_FUNCTIONS(MEMBER)
#undef MEMBER
};

struct Fp8Connection {
    const Fp8Curl *curl;
    const Fp8HubEnvironment *environment;
    CURL *easy;
    CURLM *multi; // keeps the sockets open between requests, and lets a wait be short
    struct curl_slist *plain, *with_token;
    Fp8Exchange *exchange;
    double last_heard;
    size_t ignored_bytes;
    bool has_left;
};

bool fp8_curl_load(const Fp8Curl **curl, Fp8Arena *arena) {
    Fp8Curl *table = FP8_NEW(arena, Fp8Curl, 1);
    if (!table)
        return false;
    void *library = dlopen("libcurl.so.4", RTLD_NOW | RTLD_LOCAL);
    library = library ? library : dlopen("libcurl-gnutls.so.4", RTLD_NOW | RTLD_LOCAL);
#define FIND(name) (*(void **)&table->name = dlsym(library, "curl_" #name)) &&
    const bool is_loaded = library && CURL_FUNCTIONS(FIND) true;
#undef FIND
    if (!is_loaded || table->global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        return FP8_FAIL_AS(arena->error, FP8_ERROR_SYSTEM,
                           "reading from the Hub needs libcurl.so.4, which cannot be loaded; "
                           "install it (libcurl4 on Debian), or download the model first");
    *curl = table;
    return true;
}

// Headers are kept as "name:value", each ended by a NUL.
static size_t on_header(char *line, size_t one, size_t size, void *context) {
    (void)one;
    Fp8Connection *self = context;
    Fp8Exchange *exchange = self->exchange;
    self->last_heard = fp8_seconds();
    if (size > strlen("HTTP/") && memcmp(line, "HTTP/", strlen("HTTP/")) == 0) {
        long status = 0;
        self->curl->easy_getinfo(self->easy, CURLINFO_RESPONSE_CODE, &status);
        exchange->status = (int)status;
        exchange->headers.size = 0;
    }
    size_t length = size;
    while (length && isspace((unsigned char)line[length - 1]))
        length--;
    fp8_text_append(&exchange->headers, line, length);
    fp8_text_append(&exchange->headers, "", 1);
    return exchange->headers.failed || exchange->headers.size > MOST_HEADER_BYTES ? 0 : size;
}

const char *fp8_http_next_header(const Fp8Exchange *exchange, const char *name, size_t *at) {
    const size_t length = strlen(name);
    while (*at < exchange->headers.size) {
        const char *line = exchange->headers.bytes + *at;
        *at += strlen(line) + 1;
        if (strncasecmp(line, name, length) == 0 && line[length] == ':')
            return line + length + 1 + strspn(line + length + 1, " \t");
    }
    return NULL;
}

const char *fp8_http_header(const Fp8Exchange *exchange, const char *name) {
    const char *value = fp8_http_next_header(exchange, name, &(size_t){0});
    return value ? value : "";
}

// Other bodies are read to their end too, which keeps the connection of use.
static size_t on_body(char *bytes, size_t one, size_t size, void *context) {
    (void)one;
    Fp8Connection *self = context;
    Fp8Exchange *exchange = self->exchange;
    const bool is_success = exchange->status == 200 || exchange->status == 206;
    self->has_left = is_success && !exchange->listen(exchange, (const uint8_t *)bytes, size);
    self->ignored_bytes += is_success ? 0 : size;
    self->last_heard = fp8_seconds();
    return self->has_left || self->ignored_bytes > MOST_IGNORED_BYTES ? 0 : size;
}

static bool add_header(const Fp8Curl *curl, struct curl_slist **list, const char *line) {
    struct curl_slist *longer = curl->slist_append(*list, line);
    *list = longer ? longer : *list;
    return longer;
}

static bool make_headers(Fp8Connection *self) {
    // A server that compresses may ignore the range.
    const char *plain = "Accept-Encoding: identity";
    Fp8Text line = {0};
    const char *token = self->environment->token;
    if (token)
        fp8_text_print(&line, "Authorization: Bearer %s", token);
    const bool ok = !line.failed && add_header(self->curl, &self->plain, plain) &&
                    add_header(self->curl, &self->with_token, plain) &&
                    (!token || add_header(self->curl, &self->with_token, line.bytes));
    fp8_text_free(&line);
    return ok;
}

#define SET(option, value) \
    (self->curl->easy_setopt(self->easy, CURLOPT_##option, value) == CURLE_OK)

bool fp8_connection_open(Fp8Connection **connection, const Fp8Curl *curl,
                         const Fp8HubEnvironment *environment, Fp8Error *error) {
    Fp8Connection *self = malloc(sizeof *self);
    if (!self)
        return FP8_FAIL_MEMORY(error);
    *self = (Fp8Connection){curl, environment, curl->easy_init(), .multi = curl->multi_init()};
    if (!self->easy || !self->multi || !make_headers(self) || !SET(NOSIGNAL, 1L) ||
        !SET(USERAGENT, "fp8conv/" FP8_VERSION) || !SET(HEADERFUNCTION, on_header) ||
        !SET(HEADERDATA, self) || !SET(WRITEFUNCTION, on_body) || !SET(WRITEDATA, self) ||
        (environment->certificate_file && !SET(CAINFO, environment->certificate_file))) {
        fp8_connection_close(self);
        return FP8_FAIL_MEMORY(error);
    }
    // Not every build of libcurl has these, and none is needed.
    (void)SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    (void)SET(SUPPRESS_CONNECT_HEADERS, 1L);
    (void)SET(BUFFERSIZE, 256L << 10);
#if LIBCURL_VERSION_NUM >= 0x075700
    (void)SET(QUICK_EXIT, 1L); // so that a stop does not wait for a name server
#endif
    if (environment->certificate_folder)
        (void)SET(CAPATH, environment->certificate_folder);
    *connection = self;
    return true;
}

// A TLS library may write to a closed socket, and that signal would pass for a closed output.
static sigset_t hold_pipe_signal(void) {
    sigset_t pipe;
    sigset_t before;
    sigemptyset(&pipe);
    sigaddset(&pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &pipe, &before);
    return before;
}

static void discard_pipe_signal(const sigset_t *before) {
    sigset_t pipe;
    sigemptyset(&pipe);
    sigaddset(&pipe, SIGPIPE);
    if (!sigismember(before, SIGPIPE))
        (void)sigtimedwait(&pipe, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, before, NULL);
}

void fp8_connection_close(Fp8Connection *self) {
    if (!self)
        return;
    const sigset_t before = hold_pipe_signal();
    self->curl->easy_cleanup(self->easy);
    self->curl->multi_cleanup(self->multi);
    discard_pipe_signal(&before);
    self->curl->slist_free_all(self->plain);
    self->curl->slist_free_all(self->with_token);
    free(self);
}

static Fp8HttpEnd end_for(const Fp8Connection *self, CURLcode code) {
    // The longer texts of libcurl can hold a signed address or a proxy's password.
    self->exchange->trouble = fp8_label("%s", self->curl->easy_strerror(code));
    switch (code) {
    case CURLE_OK:
        return FP8_HTTP_COMPLETE;
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
        return FP8_HTTP_UNREACHED;
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_URL_MALFORMAT:
        return FP8_HTTP_HOPELESS;
    default:
        return self->has_left ? FP8_HTTP_LEFT : FP8_HTTP_BROKEN;
    }
}

static Fp8HttpEnd transfer(Fp8Connection *self) {
    const Fp8Curl *curl = self->curl;
    Fp8Exchange *exchange = self->exchange;
    Fp8Error ignored;
    for (int count; curl->multi_perform(self->multi, &count) == CURLM_OK;) {
        const CURLMsg *message = curl->multi_info_read(self->multi, &count);
        if (message)
            return end_for(self, message->data.result);
        if (!fp8_keep_going(exchange->cancel, &ignored))
            return FP8_HTTP_LEFT;
        if (fp8_seconds() - self->last_heard > exchange->patience) {
            exchange->trouble = fp8_label("no answer for %g s", exchange->patience);
            return exchange->status ? FP8_HTTP_BROKEN : FP8_HTTP_UNREACHED;
        }
        // While a name is looked up there may be no socket to wait on.
        if (curl->multi_wait(self->multi, NULL, 0, WAIT_MILLISECONDS, &count) != CURLM_OK || !count)
            usleep(1000);
    }
    return end_for(self, CURLE_OUT_OF_MEMORY);
}

Fp8HttpEnd fp8_http_get(Fp8Connection *self, Fp8Exchange *exchange) {
    const Fp8HubEnvironment *environment = self->environment;
    const Fp8Range range = exchange->range;
    const Fp8Label span = fp8_label("%" PRIu64 "-%" PRIu64, range.begin, range.end - 1);
    self->exchange = exchange;
    self->last_heard = fp8_seconds();
    self->ignored_bytes = exchange->headers.size = 0;
    self->has_left = false;
    exchange->status = 0;
    exchange->redirect = NULL;
    if (!fp8_starts_with(exchange->url, "https://") &&
        !(fp8_starts_with(exchange->url, "http://") &&
          fp8_starts_with(environment->origin, "http://"))) {
        exchange->trouble = fp8_label("it leads on to an address without https");
        return FP8_HTTP_HOPELESS;
    }
    const bool is_home = fp8_starts_with(exchange->url, environment->origin);
    if (!SET(URL, exchange->url) || !SET(HTTPHEADER, is_home ? self->with_token : self->plain) ||
        !SET(RANGE, range.begin < range.end ? span.text : NULL) ||
        self->curl->multi_add_handle(self->multi, self->easy) != CURLM_OK)
        return end_for(self, CURLE_OUT_OF_MEMORY);
    const sigset_t before = hold_pipe_signal();
    const Fp8HttpEnd end = transfer(self);
    self->curl->multi_remove_handle(self->multi, self->easy);
    discard_pipe_signal(&before);
    if (end == FP8_HTTP_COMPLETE)
        self->curl->easy_getinfo(self->easy, CURLINFO_REDIRECT_URL, &exchange->redirect);
    return end;
}
