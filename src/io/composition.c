#include "io/composition.h"

typedef struct {
    Fp8PieceTaker *take;
    void *context;
    Fp8Error *error;
    uint64_t offset;
    bool was_refused;
} Pouring;

static bool drain(void *context, const char *bytes, size_t size) {
    Pouring *self = context;
    const Fp8Extent piece = {self->offset, (const uint8_t *)bytes, size};
    self->offset += size;
    self->was_refused = size && !self->take(self->context, piece, self->error);
    return !self->was_refused;
}

bool fp8_composition_pour(Fp8Composition composition, Fp8PieceTaker *take, void *context,
                          Fp8Error *error) {
    if (!composition.compose)
        return true;
    Pouring pouring = {take, context, error, .offset = 0};
    Fp8Text text = {.drain = drain, .context = &pouring};
    composition.compose(&text, composition.subject);
    const bool ok = fp8_text_flush(&text) || (!pouring.was_refused && FP8_FAIL_MEMORY(error));
    fp8_text_free(&text);
    return ok;
}

static bool count(void *bytes, Fp8Extent piece, Fp8Error *error) {
    (void)error;
    *(uint64_t *)bytes += piece.size;
    return true;
}

bool fp8_composition_size(uint64_t *bytes, Fp8Composition composition, Fp8Error *error) {
    *bytes = 0;
    return fp8_composition_pour(composition, count, bytes, error);
}
