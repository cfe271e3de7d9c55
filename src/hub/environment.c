#include "hub/environment.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/names.h"
#include "io/files.h"

static const char *variable(const char *name, const char *otherwise) {
    const char *value = getenv(name);
    return value && *value ? value : otherwise;
}

static bool is_true(const char *name) {
    const char *value = variable(name, "");
    return fp8_equal(value, "1") || !strcasecmp(value, "on") || !strcasecmp(value, "yes") ||
           !strcasecmp(value, "true");
}

// A connection that stays silent for longer than `most` is dead, whatever was asked for.
static double patience(const char *name, double most) {
    const double seconds = strtod(variable(name, ""), NULL);
    return seconds > 0 ? fmin(seconds, most) : 10;
}

// The variable's path, or else `name` in `folder`.
static const char *place(Fp8Arena *arena, const char *key, const char *folder, const char *name) {
    const char *path = variable(key, NULL);
    if (!path)
        return folder ? fp8_path_join(arena, folder, name) : NULL;
    return fp8_starts_with(path, "~/") ? fp8_path_join(arena, variable("HOME", "/"), path + 2)
                                       : path;
}

static const char *stripped(Fp8Arena *arena, const char *text) {
    const char *mark = "\xEF\xBB\xBF";
    text += fp8_starts_with(text, mark) ? strlen(mark) : 0;
    while (isspace((unsigned char)*text))
        text++;
    size_t length = strlen(text);
    while (length && isspace((unsigned char)text[length - 1]))
        length--;
    return fp8_arena_copy(arena, text, length);
}

const char *fp8_read_word(Fp8Arena *arena, const char *path) {
    char text[8192] = {0};
    FILE *file = fp8_is_special_file(path) ? NULL : fopen(path, "re");
    if (file) {
        text[fread(text, 1, sizeof text - 1, file)] = '\0';
        fclose(file);
    }
    return stripped(arena, text);
}

static bool read_token(Fp8HubEnvironment *environment, Fp8Arena *arena, const char *home) {
    if (is_true("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        return true;
    const char *path = place(arena, "HF_TOKEN_PATH", home, "token");
    const char *token =
        stripped(arena, variable("HF_TOKEN", variable("HUGGING_FACE_HUB_TOKEN", "")));
    if (!path || !token || (!*token && !(token = fp8_read_word(arena, path))))
        return false;
    for (const char *at = token; *at; at++)
        if (!isgraph((unsigned char)*at))
            return FP8_FAIL(arena->error,
                            "the Hugging Face token holds a space or an odd character; set "
                            "HF_TOKEN anew, or run hf auth login");
    environment->token = *token ? token : NULL;
    return true;
}

static bool read_endpoint(Fp8HubEnvironment *environment, Fp8Arena *arena) {
    const char *endpoint = environment->endpoint =
        fp8_path_trim(arena, variable("HF_ENDPOINT", "https://huggingface.co"));
    if (!endpoint)
        return false;
    if (!fp8_matches_any(endpoint, "http://* https://*"))
        return FP8_FAIL(arena->error, "HF_ENDPOINT must start with https:// or http://");
    const char *host = strstr(endpoint, "//") + 2;
    const char *end = strchrnul(host, '/');
    const char *after_password = memrchr(host, '@', (size_t)(end - host));
    host = after_password ? after_password + 1 : host;
    return (environment->origin = fp8_arena_join(arena, endpoint, (size_t)(end - endpoint), "/")) &&
           (environment->site = fp8_arena_copy(arena, host, (size_t)(end - host)));
}

bool fp8_hub_environment_read(Fp8HubEnvironment *environment, Fp8Arena *arena) {
    const char *caches = place(arena, "XDG_CACHE_HOME", variable("HOME", "/"), ".cache");
    const char *home = place(arena, "HF_HOME", caches, "huggingface");
    *environment = (Fp8HubEnvironment){
        .cache =
            place(arena, variable("HF_HUB_CACHE", NULL) ? "HF_HUB_CACHE" : "HUGGINGFACE_HUB_CACHE",
                  home, "hub"),
        .certificate_file = variable(
            "SSL_CERT_FILE", variable("REQUESTS_CA_BUNDLE", variable("CURL_CA_BUNDLE", NULL))),
        .certificate_folder = variable("SSL_CERT_DIR", NULL),
        .is_offline = is_true("HF_HUB_OFFLINE") || is_true("TRANSFORMERS_OFFLINE"),
        .listing_patience = patience("HF_HUB_ETAG_TIMEOUT", 60),
        .download_patience = patience("HF_HUB_DOWNLOAD_TIMEOUT", 600)};
    return environment->cache && read_endpoint(environment, arena) &&
           (environment->is_offline || read_token(environment, arena, home));
}
