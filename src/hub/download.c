#include "hub/download.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/system.h"
#include "hub/repository.h"
#include "hub/request.h"

typedef struct {
    Fp8HubRequest request;
    Fp8HubEntry *file;
    Fp8Delivery *delivery;
    Fp8Range body; // what is yet to come of the response, as offsets in the file
    bool states_length;
} Download;

static bool fail_other(const Download *self, const char *what) {
    return FP8_FAIL_HUB(self->request.error, "the server sent %s" FP8_CHECK_THE_WAY, what);
}

static Fp8Label bare_tag(const char *tag) {
    tag += fp8_starts_with(tag, "W/") ? 2 : 0;
    tag += *tag == '"';
    return fp8_label("%.*s", (int)strcspn(tag, "\""), tag);
}

static bool differs(const char *given, const char *expected) {
    return *given && *expected && !fp8_equal(given, expected);
}

// The tag of the server that has the bytes need not be their hash, but it must stay the same.
static bool keeps_its_tag(Fp8HubEntry *file, const Fp8Exchange *exchange) {
    const Fp8Label text = bare_tag(fp8_http_header(exchange, "ETag"));
    if (!*text.text)
        return true;
    const uint64_t tag = fp8_hash(FP8_HASH_START, text.text, strlen(text.text)) | 1;
    pthread_mutex_lock(&file->repository->lock);
    file->tag = file->tag ? file->tag : tag;
    const bool is_same = file->tag == tag;
    pthread_mutex_unlock(&file->repository->lock);
    return is_same;
}

static bool check(Fp8HubRequest *request) {
    Download *self = (Download *)request;
    const Fp8Exchange *exchange = &request->exchange;
    Fp8HubEntry *file = self->file;
    if (differs(fp8_http_header(exchange, "X-Repo-Commit"), file->repository->commit))
        return fail_other(self, "the file of another commit");
    if (differs(bare_tag(fp8_http_header(exchange, "X-Linked-Etag")).text, file->hash))
        return fail_other(self, "another file than it listed");
    if (exchange->redirect)
        return true;
    const bool is_whole = exchange->status == 200;
    self->body = is_whole ? (Fp8Range){0, file->size} : exchange->range;
    self->delivery->starts_over |= is_whole;
    const Fp8Label range = fp8_label("bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64, self->body.begin,
                                     self->body.end - 1, file->size);
    const char *stated = fp8_http_header(exchange, "Content-Range");
    if ((!is_whole || *stated) && !fp8_equal(stated, range.text))
        return fail_other(self, "another range than was asked for, or a file of another size");
    if (differs(fp8_http_header(exchange, "Content-Encoding"), "identity"))
        return fail_other(self, "compressed bytes, though it was asked not to");
    const char *length = fp8_http_header(exchange, "Content-Length");
    self->states_length = *length;
    if (differs(length, fp8_label("%" PRIu64, self->body.end - self->body.begin).text))
        return fail_other(self, "a response of the wrong length");
    return keeps_its_tag(file, exchange) ||
           fail_other(self, "a file that changed while it was being read");
}

static bool take(Fp8HubRequest *request, const uint8_t *bytes, size_t size) {
    Download *self = (Download *)request;
    Fp8Delivery *delivery = self->delivery;
    const uint64_t start = self->body.begin;
    self->file->repository->fetched_bytes += size;
    if (size > self->body.end - start)
        return fail_other(self, "a response of the wrong length");
    self->body.begin += size;
    const Fp8Range use = {delivery->missing.begin,
                          fp8_min(self->body.begin, delivery->missing.end)};
    // Only its length tells the whole file from a page that a proxy sends in its place.
    enum { LONGEST_PAGE = 16 << 20 };
    request->has_enough = use.end == delivery->missing.end && use.end < self->body.end &&
                          (self->states_length || self->body.begin > LONGEST_PAGE);
    return use.begin >= use.end || delivery->take(delivery, bytes + (use.begin - start),
                                                  use.end - use.begin, request->error);
}

// A response can break off after its last byte, and an empty range cannot be asked for.
static bool restart(Fp8HubRequest *request) {
    const Fp8Range missing = ((Download *)request)->delivery->missing;
    const Fp8Range range = {fp8_min(missing.begin, missing.end - 1), missing.end};
    const bool got_further = range.begin > request->exchange.range.begin;
    request->exchange.range = range;
    return got_further;
}

// Going straight to where the Hub last pointed saves a round trip, and the Hub's quota. An address
// that is refused while it is fresh has not expired, but is good for one request only.
static void note_shortcut(const Download *self, double age_of_refused) {
    enum { FRESH_SECONDS = 30 };
    Fp8HubEntry *file = self->file;
    const Fp8HubRequest *request = &self->request;
    pthread_mutex_lock(&file->repository->lock);
    file->shortcuts_fail |= request->shortcut_refused && age_of_refused < FRESH_SECONDS;
    file->shortcut_time = fp8_seconds();
    file->shortcut.size = 0;
    if (!file->shortcuts_fail)
        fp8_text_append(&file->shortcut, request->shortcut.bytes, request->shortcut.size);
    pthread_mutex_unlock(&file->repository->lock);
}

static bool fetch(void **connection, void *entry, Fp8Delivery *delivery, Fp8Error *error) {
    Fp8HubEntry *file = entry;
    Fp8Repository *repository = file->repository;
    const Fp8HubEnvironment *environment = repository->environment;
    if (!*connection &&
        !fp8_connection_open((Fp8Connection **)connection, repository->curl, environment, error))
        return false;
    Fp8Text url = {0};
    fp8_text_print(&url, "%s/%s/%s/resolve/%s/", environment->endpoint, repository->address.owner,
                   repository->address.name, repository->commit);
    fp8_text_add_url_encoded(&url, file->path, true);
    Download self = {.request = {.exchange = {.patience = environment->download_patience,
                                              .cancel = delivery->cancel},
                                 .environment = environment,
                                 .url = url.bytes,
                                 .error = error,
                                 .restart = restart,
                                 .check = check,
                                 .take = take},
                     .file = file,
                     .delivery = delivery};
    pthread_mutex_lock(&repository->lock);
    const bool has_shortcut = file->shortcut.size;
    const double age = fp8_seconds() - file->shortcut_time;
    fp8_text_append(&self.request.shortcut, file->shortcut.bytes, file->shortcut.size);
    pthread_mutex_unlock(&repository->lock);
    const bool ok = (!url.failed || FP8_FAIL_MEMORY(error)) &&
                    fp8_hub_request(&self.request, *connection) &&
                    (self.request.has_enough || self.body.begin == self.body.end ||
                     fail_other(&self, "a response of the wrong length"));
    if (ok && (!has_shortcut || self.request.shortcut_refused))
        note_shortcut(&self, age);
    fp8_hub_request_free(&self.request);
    fp8_text_free(&url);
    return ok;
}

static void hang_up(void *connection) {
    fp8_connection_close(connection);
}

const Fp8Transport fp8_hub_transport = {fetch, hang_up};
