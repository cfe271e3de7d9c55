#include "io/inflater.h"

#include <stdlib.h>
#include <zlib.h>

#include "base/checked.h"

struct Fp8Inflater {
    z_stream stream;
    Fp8ReadSome *read;
    struct Fp8Source *source;
    Fp8Range unread;
    bool gzip, member_ended;
    uint8_t input[64 << 10];
};

bool fp8_inflater_open(Fp8Inflater **inflater, Fp8ReadSome *read, struct Fp8Source *source,
                       Fp8Range range, bool gzip, Fp8Error *error) {
    *inflater = calloc(1, sizeof **inflater);
    if (!*inflater ||
        inflateInit2(&(*inflater)->stream, gzip ? 16 + MAX_WBITS : -MAX_WBITS) != Z_OK)
        return FP8_FAIL_MEMORY(error);
    (*inflater)->read = read;
    (*inflater)->source = source;
    (*inflater)->unread = range;
    (*inflater)->gzip = gzip;
    return true;
}

static bool refill(Fp8Inflater *inflater, Fp8Error *error) {
    Fp8Range *unread = &inflater->unread;
    size_t got;
    if (!inflater->read(inflater->source, inflater->input,
                        fp8_min(sizeof inflater->input, unread->end - unread->begin), unread->begin,
                        !inflater->gzip, &got, error))
        return false;
    unread->begin += got;
    inflater->stream.next_in = inflater->input;
    inflater->stream.avail_in = (uInt)got;
    return true;
}

bool fp8_inflater_read(Fp8Inflater *inflater, void *bytes, size_t size, size_t *got,
                       Fp8Error *error) {
    z_stream *stream = &inflater->stream;
    const char *kind = inflater->gzip ? "gzip" : "deflated";
    for (*got = 0; *got < size;) {
        if (!stream->avail_in && !refill(inflater, error))
            return false;
        if (inflater->member_ended) {
            if (!stream->avail_in || !inflater->gzip)
                break;
            // Tape tools pad with zeros; anything else must be another member.
            if (*stream->next_in == 0) {
                stream->next_in++;
                stream->avail_in--;
                continue;
            }
            inflateReset(stream);
        }
        stream->next_out = (Bytef *)bytes + *got;
        stream->avail_out = (uInt)fp8_min(size - *got, 1 << 30);
        const int status = inflate(stream, Z_NO_FLUSH);
        *got = (size_t)(stream->next_out - (Bytef *)bytes);
        inflater->member_ended = status == Z_STREAM_END;
        if (status == Z_MEM_ERROR)
            return FP8_FAIL_MEMORY(error);
        if (status == Z_BUF_ERROR)
            return FP8_FAIL(error, "the %s data is truncated; download it again", kind);
        if (status != Z_OK && status != Z_STREAM_END)
            return FP8_FAIL(error, "the %s data is damaged (%s); download it again", kind,
                            stream->msg ? stream->msg : "it needs a dictionary");
    }
    return true;
}

void fp8_inflater_close(Fp8Inflater *inflater) {
    if (inflater)
        inflateEnd(&inflater->stream);
    free(inflater);
}
