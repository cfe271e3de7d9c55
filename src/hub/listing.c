#include "hub/listing.h"

#include "base/json.h"
#include "hub/request.h"

enum { MOST_PAGES = 10000 };

typedef struct {
    Fp8HubRequest request;
    Fp8Text body;
} Page;

typedef struct {
    Fp8Repository *repository;
    Fp8Arena *arena;
    const Fp8Cancel *cancel;
    Fp8Connection *connection;
    const char *next; // the page after the latest; NULL if there is none
    bool is_unavailable;
} Lister;

// The parser takes only objects, so each page becomes the member of one.
static bool restart(Fp8HubRequest *request) {
    Fp8Text *body = &((Page *)request)->body;
    body->size = 0;
    fp8_text_add(body, "{\"page\":");
    return false;
}

static bool take(Fp8HubRequest *request, const uint8_t *bytes, size_t size) {
    Fp8Text *body = &((Page *)request)->body;
    fp8_text_append(body, bytes, size);
    return body->size <= FP8_MAX_JSON_BYTES ||
           FP8_FAIL_HUB(request->error, "its listing is over the limit of %d bytes for a page",
                        FP8_MAX_JSON_BYTES);
}

static bool fail_malformed(const Lister *self) {
    return FP8_FAIL_HUB(self->arena->error,
                        "the answer of %s is no listing of a model" FP8_CHECK_THE_WAY,
                        self->repository->environment->site);
}

// The header is like: <URL>; rel="prev", <URL>; rel="next".
static bool find_next_among(Lister *self, const char *links) {
    for (const char *end; (links = strchr(links, '<')) && (end = strchr(links, '>')); links = end) {
        const char *relation = strstr(end, "next");
        if (!relation || relation > strchrnul(end, '<'))
            continue;
        const int skip = links[1] == '/';
        return (self->next = fp8_arena_print(self->arena, "%s%.*s",
                                             skip ? self->repository->environment->origin : "",
                                             (int)(end - links) - 1 - skip, links + 1 + skip));
    }
    return true;
}

// A proxy may add such headers of its own.
static bool find_next(Lister *self, const Fp8Exchange *exchange) {
    self->next = NULL;
    size_t at = 0;
    for (const char *links; !self->next && (links = fp8_http_next_header(exchange, "Link", &at));)
        if (!find_next_among(self, links))
            return false;
    return true;
}

static bool get(cJSON **json, Lister *self, const char *url) {
    const Fp8HubEnvironment *environment = self->repository->environment;
    Fp8Error *error = self->arena->error;
    Page page = {
        .request = {.exchange = {.patience = environment->listing_patience, .cancel = self->cancel},
                    .environment = environment,
                    .url = url,
                    .error = error,
                    .restart = restart,
                    .take = take,
                    .is_first_contact = !self->repository->commit}};
    *json = NULL;
    bool ok = url && fp8_hub_request(&page.request, self->connection);
    self->is_unavailable = !ok && page.request.is_unavailable && page.request.is_first_contact &&
                           error->kind == FP8_ERROR_SYSTEM;
    fp8_text_add(&page.body, "}");
    ok = ok && (!page.body.failed || FP8_FAIL_MEMORY(error)) &&
         find_next(self, &page.request.exchange) &&
         (fp8_json_parse(json, page.body.bytes, page.body.size, "the listing", error) ||
          (!fp8_error_is_transient(error) && fail_malformed(self)));
    fp8_text_free(&page.body);
    fp8_hub_request_free(&page.request);
    return ok;
}

static const char *url_of(const Lister *self, const char *verb, const char *revision,
                          const char *query) {
    const Fp8Repository *repository = self->repository;
    Fp8Text url = {0};
    fp8_text_print(&url, "%s/api/models/%s/%s/%s/", repository->environment->endpoint,
                   repository->address.owner, repository->address.name, verb);
    fp8_text_add_url_encoded(&url, revision, false);
    fp8_text_add(&url, query);
    return fp8_text_finish(&url, self->arena);
}

static bool pin(Lister *self) {
    Fp8Repository *repository = self->repository;
    const char *revision = repository->address.revision;
    cJSON *json;
    if (!get(&json, self, url_of(self, "revision", revision, "")))
        return false;
    const char *commit = fp8_json_get_string(fp8_json_get(json, "page"), "sha");
    const bool ok =
        ((fp8_is_hash(commit, 40) && (!fp8_is_hash(revision, 40) || fp8_equal(commit, revision))) ||
         fail_malformed(self)) &&
        (repository->commit = fp8_arena_string(self->arena, commit));
    cJSON_Delete(json);
    return ok;
}

static bool add_item(const Lister *self, const cJSON *item) {
    if (fp8_equal(fp8_json_get_string(item, "type"), "directory"))
        return true;
    const cJSON *large = fp8_json_get(item, "lfs");
    const cJSON *contents = cJSON_IsObject(large) ? large : item;
    uint64_t size;
    if (!fp8_json_size(&size, fp8_json_get(contents, "size")))
        return fail_malformed(self);
    const char *path = fp8_arena_string(self->arena, fp8_json_get_string(item, "path"));
    const char *hash = fp8_arena_string(self->arena, fp8_json_get_string(contents, "oid"));
    return path && hash && fp8_repository_add(self->repository, self->arena, path, size, hash);
}

static bool list(Lister *self) {
    bool ok = (self->next = url_of(self, "tree", self->repository->commit, "?recursive=true"));
    for (int pages = 0; ok && self->next; pages++) {
        cJSON *json;
        if (!get(&json, self, self->next))
            return false;
        const cJSON *items = fp8_json_get(json, "page");
        ok = (cJSON_IsArray(items) && pages < MOST_PAGES) || fail_malformed(self);
        FP8_JSON_EACH (item, items)
            ok = ok && add_item(self, item);
        cJSON_Delete(json);
    }
    return ok;
}

bool fp8_listing_fetch(Fp8Repository *repository, bool *is_unavailable, Fp8Arena *arena,
                       const Fp8Cancel *cancel) {
    Lister self = {.repository = repository, .arena = arena, .cancel = cancel};
    const bool ok = fp8_connection_open(&self.connection, repository->curl, repository->environment,
                                        arena->error) &&
                    pin(&self) && list(&self);
    fp8_connection_close(self.connection);
    *is_unavailable = self.is_unavailable;
    return ok;
}
