#include "hub/request.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/names.h"
#include "base/system.h"

enum { MOST_REDIRECTS = 10, MOST_RETRIES = 5, LONGEST_BACKOFF = 8, LONGEST_WAIT = 600 };

#define LOG_IN "set HF_TOKEN or run hf auth login"

static bool check_once(Fp8HubRequest *request) {
    if (!request->is_checked && request->check && !request->check(request))
        request->has_failed = true;
    request->is_checked = true;
    return !request->has_failed;
}

static bool hear(Fp8Exchange *exchange, const uint8_t *bytes, size_t size) {
    Fp8HubRequest *request = (Fp8HubRequest *)exchange;
    request->has_failed = !check_once(request) || !request->take(request, bytes, size);
    return !request->has_failed && !request->has_enough;
}

static bool is_success(const Fp8Exchange *exchange) {
    return exchange->status == 200 || exchange->status == 206;
}

static Fp8HttpEnd follow(Fp8HubRequest *request, Fp8Connection *connection) {
    Fp8Exchange *exchange = &request->exchange;
    for (int hops = 0; hops <= MOST_REDIRECTS; hops++) {
        exchange->url = request->shortcut.size ? request->shortcut.bytes : request->url;
        request->is_checked = false;
        const Fp8HttpEnd end = fp8_http_get(connection, exchange);
        if (end != FP8_HTTP_COMPLETE || (!exchange->redirect && !is_success(exchange)) ||
            !check_once(request) || !exchange->redirect)
            return end;
        request->shortcut.size = 0;
        fp8_text_add(&request->shortcut, exchange->redirect);
        if (request->shortcut.failed) {
            request->has_failed = !FP8_FAIL_MEMORY(request->error);
            return FP8_HTTP_LEFT;
        }
    }
    exchange->trouble = fp8_label("its redirects do not end");
    return FP8_HTTP_HOPELESS;
}

static bool is_passing(int status) {
    return status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504);
}

static double seconds_to_wait(const Fp8Exchange *exchange, int retries) {
    const char *quota = strstr(fp8_http_header(exchange, "RateLimit"), "r=0");
    const char *reset = quota && exchange->status == 429 ? strstr(quota, "t=") : NULL;
    const char *after = fp8_http_header(exchange, "Retry-After");
    return fmin(reset                            ? strtod(reset + 2, NULL) + 1
                : isdigit((unsigned char)*after) ? strtod(after, NULL)
                                                 : fmin(1 << retries, LONGEST_BACKOFF),
                LONGEST_WAIT);
}

static bool pause_for(double seconds, const Fp8Cancel *cancel, Fp8Error *error) {
    for (const double end = fp8_seconds() + seconds; fp8_seconds() < end; usleep(20000))
        if (!fp8_keep_going(cancel, error))
            return false;
    return true;
}

static bool fail_refused(const Fp8HubRequest *request) {
    const Fp8HubEnvironment *environment = request->environment;
    const char *token = environment->token;
    const int status = request->exchange.status;
    const char *code = fp8_http_header(&request->exchange, "X-Error-Code");
    const char *remark = fp8_http_header(&request->exchange, "X-Error-Message");
    const char *meaning =
        fp8_equal(code, "GatedRepo")
            ? (token
                   ? "the repository is gated, and your token has no access; accept the terms "
                     "on the model's page, and let the token read gated repositories"
                   : "the repository is gated; accept the terms on the model's page, then " LOG_IN)
        : fp8_equal(code, "RevisionNotFound")
            ? "the repository has no such branch, tag or commit; check what follows the @"
        : fp8_equal(code, "EntryNotFound") ? "the file is not there; check its name"
        : fp8_equal(code, "RepoNotFound") || status == 401 || status == 404
            ? (token ? "there is no such repository, or your token is not valid for it; check the "
                       "name, and hf auth whoami"
                     : "there is no such repository, or it is private; check the name, or " LOG_IN)
        : status == 429 ? (token ? "too many requests; run again later"
                                 : "too many requests; run again later, or " LOG_IN)
        : status == 403 ? "access is denied; check the name, the token's rights and any proxy"
                        : "the request failed" FP8_CHECK_THE_WAY;
    if (token && strstr(remark, token))
        remark = "";
    return FP8_FAIL_HUB(request->error, "%s (%s answered %d%s%.300s)", meaning, environment->site,
                        status, *remark ? ": " : "", remark);
}

static bool fail_unanswered(const Fp8HubRequest *request, Fp8HttpEnd end) {
    return FP8_FAIL_HUB(request->error, "cannot read from %s: %s; check %s",
                        request->environment->site, request->exchange.trouble.text,
                        end == FP8_HTTP_HOPELESS
                            ? "HF_ENDPOINT, and SSL_CERT_FILE if a proxy has its own certificate"
                            : "the network, https_proxy and HF_ENDPOINT, then run again");
}

bool fp8_hub_request(Fp8HubRequest *request, Fp8Connection *connection) {
    Fp8Exchange *exchange = &request->exchange;
    exchange->listen = hear;
    (void)request->restart(request);
    for (int retries = 0;; request->shortcut.size = 0) {
        const bool took_shortcut = request->shortcut.size;
        const Fp8HttpEnd end = follow(request, connection);
        if (request->has_failed || !fp8_keep_going(exchange->cancel, request->error))
            return false;
        if (request->has_enough || (end == FP8_HTTP_COMPLETE && is_success(exchange)))
            return true;
        const bool is_refusal = exchange->status >= 400 || end == FP8_HTTP_COMPLETE;
        request->is_unavailable =
            is_refusal ? is_passing(exchange->status) : end != FP8_HTTP_HOPELESS;
        // Signed addresses expire.
        if (took_shortcut && !request->is_unavailable) {
            request->shortcut_refused = true;
            continue;
        }
        if (request->is_unavailable && request->restart(request)) {
            retries = 0;
            continue;
        }
        const int most = request->is_first_contact && end == FP8_HTTP_UNREACHED ? 1 : MOST_RETRIES;
        if (!request->is_unavailable || retries >= most)
            return is_refusal ? fail_refused(request) : fail_unanswered(request, end);
        if (!pause_for(seconds_to_wait(exchange, retries++), exchange->cancel, request->error))
            return false;
    }
}

void fp8_hub_request_free(Fp8HubRequest *request) {
    fp8_text_free(&request->exchange.headers);
    fp8_text_free(&request->shortcut);
}
