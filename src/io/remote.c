#include "io/remote.h"

#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#include "io/pieces.h"

enum { HEAD_BYTES = 16 << 10, STACK_BYTES = 1 << 20, PATIENCE_NANOSECONDS = 50000000 };

struct Fp8Fetcher {
    Fp8Transport transport;
    const Fp8Cancel *cancel; // ends the readers' waits
    Fp8Cancel closing;       // ends the connections' work

    pthread_mutex_t lock; // guards the rest, and every remote
    pthread_cond_t has_work, arrived;
    Fp8Error error; // of the arena
    Fp8Pieces books;
    FP8_LIST(Fp8Remote *) remotes;
    uint64_t kept_bytes;
    pthread_t threads[FP8_CONNECTIONS];
    size_t started, idle;
};

// The pieces of one file that a request fills, in order.
typedef struct {
    Fp8Delivery delivery;
    Fp8Remote *remote;
    Fp8PieceList pieces;
    size_t at;
} Request;

static void *run_connection(void *argument);

// Each connection that finds work calls the next, so no more are started than have any.
static bool call_connection(Fp8Fetcher *self, Fp8Error *error) {
    if (self->closing.requested || !fp8_pieces_next(&self->books))
        return true;
    pthread_cond_signal(&self->has_work);
    if (self->idle || self->started == FP8_CONNECTIONS)
        return true;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    const int code =
        pthread_create(&self->threads[self->started], &attributes, run_connection, self);
    pthread_attr_destroy(&attributes);
    self->started += !code;
    self->idle += !code;
    return self->started ||
           FP8_FAIL_SYSTEM(error, code, "cannot start a thread, for lack of memory or processes");
}

// Where a failure can wait for the read that meets it again.
static void unlock_and_call(Fp8Fetcher *self) {
    Fp8Error ignored;
    (void)call_connection(self, &ignored);
    pthread_mutex_unlock(&self->lock);
}

static void hand_over(Fp8Piece *piece) {
    Fp8Remote *remote = piece->remote;
    piece->state = FP8_HELD;
    if (remote->header_end && !piece->range.begin && piece->place.memory)
        (void)fp8_pieces_want(
            remote, (Fp8Range){0, remote->header_end(piece->place.memory, fp8_piece_bytes(piece))});
    fp8_piece_settle(piece);
    pthread_cond_broadcast(&remote->fetcher->arrived);
}

// The last piece is handed over only once the response has ended as it should.
static bool take(Fp8Delivery *delivery, const uint8_t *bytes, size_t size, Fp8Error *error) {
    Request *request = (Request *)delivery;
    Fp8Fetcher *self = request->remote->fetcher;
    const uint64_t start = delivery->missing.begin;
    const uint64_t end = delivery->missing.begin += size;
    for (;; request->at++) {
        Fp8Piece *piece = request->pieces.items[request->at];
        const Fp8Range part = {fp8_max(start, piece->range.begin), fp8_min(end, piece->range.end)};
        if (part.begin < part.end &&
            !fp8_shelf_write(&self->books.shelf, piece->place, bytes + (part.begin - start),
                             part.end - part.begin, part.begin - piece->range.begin, error))
            return false;
        if (end < piece->range.end || request->at + 1 == request->pieces.count)
            return true;
        pthread_mutex_lock(&self->lock);
        hand_over(piece);
        pthread_mutex_unlock(&self->lock);
    }
}

// A server that starts over for each request is asked once for all that is planned of the file.
static bool prepare(Request *request, Fp8Piece *first) {
    Fp8Remote *remote = request->remote = first->remote;
    Fp8Fetcher *self = remote->fetcher;
    Fp8Piece *const *candidates = remote->starts_over ? remote->pieces.items : &first;
    request->pieces.count = request->at = 0;
    Fp8Range range = {UINT64_MAX, 0};
    for (size_t i = 0; i < (remote->starts_over ? remote->pieces.count : 1); i++) {
        Fp8Piece *piece = candidates[i];
        if (piece->state != FP8_PLANNED)
            continue;
        if (!FP8_APPEND(&self->books.arena, request->pieces, piece) || !fp8_piece_begin(piece))
            return false;
        range = (Fp8Range){fp8_min(range.begin, piece->range.begin), piece->range.end};
    }
    request->delivery = (Fp8Delivery){.missing = range, .take = take, .cancel = &self->closing};
    return true;
}

static void give_up(Fp8Remote *remote, const Fp8Error *error) {
    Fp8Fetcher *self = remote->fetcher;
    const void *copy = fp8_arena_copy(&self->books.arena, error, sizeof *error);
    if (!remote->failure)
        remote->failure = copy ? copy : &self->error;
    pthread_cond_broadcast(&self->arrived);
}

static void *run_connection(void *argument) {
    Fp8Fetcher *self = argument;
    void *connection = NULL;
    Request request = {0};
    Fp8Error error;
    pthread_mutex_lock(&self->lock);
    while (!self->closing.requested) {
        Fp8Piece *first = fp8_pieces_next(&self->books);
        if (!first) {
            pthread_cond_wait(&self->has_work, &self->lock);
            continue;
        }
        Fp8Remote *remote = first->remote;
        if (!prepare(&request, first)) {
            give_up(remote, &self->error);
            continue;
        }
        self->idle--;
        unlock_and_call(self);
        const bool ok = self->transport.fetch(&connection, remote->file, &request.delivery, &error);
        pthread_mutex_lock(&self->lock);
        self->idle++;
        remote->starts_over |= request.delivery.starts_over;
        if (ok)
            hand_over(request.pieces.items[request.at]);
        else
            give_up(remote, &error);
    }
    pthread_mutex_unlock(&self->lock);
    self->transport.hang_up(connection);
    return NULL;
}

bool fp8_fetcher_open(Fp8Fetcher **fetcher, Fp8Transport transport, const Fp8Cancel *cancel,
                      Fp8Error *error) {
    Fp8Fetcher *self = *fetcher = malloc(sizeof *self);
    if (!self)
        return FP8_FAIL_MEMORY(error);
    *self = (Fp8Fetcher){.transport = transport,
                         .cancel = cancel,
                         .lock = PTHREAD_MUTEX_INITIALIZER,
                         .has_work = PTHREAD_COND_INITIALIZER,
                         .arrived = PTHREAD_COND_INITIALIZER,
                         .books.arena.error = &self->error};
    return true;
}

void fp8_fetcher_close(Fp8Fetcher *self) {
    if (!self)
        return;
    pthread_mutex_lock(&self->lock);
    self->closing.requested = true;
    pthread_cond_broadcast(&self->has_work);
    pthread_mutex_unlock(&self->lock);
    for (size_t i = 0; i < self->started; i++)
        pthread_join(self->threads[i], NULL);
    for (size_t i = 0; i < self->remotes.count; i++)
        for (size_t k = 0; k < self->remotes.items[i]->pieces.count; k++)
            free(self->remotes.items[i]->pieces.items[k]->place.memory);
    fp8_shelf_close(&self->books.shelf);
    fp8_arena_free(&self->books.arena);
    free(self);
}

bool fp8_remote_open(Fp8Remote **remote, Fp8Fetcher *self, void *file, uint64_t size,
                     Fp8Error *error) {
    pthread_mutex_lock(&self->lock);
    Fp8Remote *made = FP8_NEW(&self->books.arena, Fp8Remote, 1);
    const bool ok = made && FP8_APPEND(&self->books.arena, self->remotes, made);
    if (ok) {
        *made = (Fp8Remote){.fetcher = self, .books = &self->books, .file = file, .size = size};
        *remote = made;
    }
    pthread_mutex_unlock(&self->lock);
    return ok || FP8_FAIL_MEMORY(error);
}

// A signal only sets a flag, so the wait is in short steps.
static bool await(const Fp8Piece *piece, Fp8Error *error) {
    Fp8Fetcher *self = piece->remote->fetcher;
    while (piece->state != FP8_HELD && !piece->remote->failure) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        const long nanoseconds = until.tv_nsec + PATIENCE_NANOSECONDS;
        until =
            (struct timespec){until.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
        if (!fp8_keep_going(self->cancel, error))
            return false;
        pthread_cond_timedwait(&self->arrived, &self->lock, &until);
    }
    if (piece->remote->failure)
        *error = *piece->remote->failure;
    return !piece->remote->failure;
}

// Reads as much of `rest` as one piece has, and moves its beginning.
static bool read_piece(Fp8Remote *remote, uint8_t *bytes, Fp8Range *rest, bool keep,
                       Fp8Error *error) {
    Fp8Fetcher *self = remote->fetcher;
    const Fp8Range soon = {rest->begin, fp8_min(rest->end, rest->begin + FP8_LARGEST_BLOCK)};
    Fp8Piece *piece =
        fp8_pieces_want_for_read(remote, soon) ? fp8_piece_at(remote, soon.begin) : NULL;
    if (!piece)
        return FP8_FAIL_MEMORY(error);
    fp8_piece_ask_for(piece);
    piece->readers++;
    bool ok = call_connection(self, error) && await(piece, error);
    const uint64_t size = fp8_min(rest->end, piece->range.end) - rest->begin;
    pthread_mutex_unlock(&self->lock);
    ok = ok && fp8_shelf_read(&self->books.shelf, piece->place, bytes, size,
                              rest->begin - piece->range.begin, error);
    pthread_mutex_lock(&self->lock);
    piece->readers--;
    piece->consumed_bytes += keep ? 0 : size;
    fp8_piece_settle(piece);
    rest->begin += size;
    return ok;
}

bool fp8_remote_read(Fp8Remote *remote, void *bytes, size_t size, uint64_t offset, bool keep,
                     Fp8Error *error) {
    bool ok = true;
    pthread_mutex_lock(&remote->fetcher->lock);
    for (Fp8Range rest = {offset, offset + size}; ok && rest.begin < rest.end;)
        ok = read_piece(remote, (uint8_t *)bytes + (rest.begin - offset), &rest, keep, error);
    pthread_mutex_unlock(&remote->fetcher->lock);
    return ok;
}

void fp8_remote_peek(Fp8Remote *remote, Fp8HeaderEnd *header_end) {
    pthread_mutex_lock(&remote->fetcher->lock);
    if (!remote->is_peeked) {
        remote->is_peeked = true;
        remote->header_end = header_end;
        (void)fp8_pieces_want(remote, (Fp8Range){0, HEAD_BYTES});
    }
    unlock_and_call(remote->fetcher);
}

void fp8_remote_announce(Fp8Remote *remote, Fp8Range range) {
    pthread_mutex_lock(&remote->fetcher->lock);
    (void)fp8_pieces_want(remote, range);
    pthread_mutex_unlock(&remote->fetcher->lock);
}

bool fp8_remote_expects(Fp8Remote *remote, uint64_t offset) {
    pthread_mutex_lock(&remote->fetcher->lock);
    const bool expects = fp8_piece_at(remote, offset);
    pthread_mutex_unlock(&remote->fetcher->lock);
    return expects;
}

void fp8_remote_claim(Fp8Remote *remote, Fp8Range range, uint64_t bytes_to_follow) {
    range.end = fp8_min(range.end, remote->size);
    pthread_mutex_lock(&remote->fetcher->lock);
    (void)fp8_pieces_claim(remote, range, bytes_to_follow);
    pthread_mutex_unlock(&remote->fetcher->lock);
}

void fp8_remote_start(Fp8Remote *remote) {
    pthread_mutex_lock(&remote->fetcher->lock);
    unlock_and_call(remote->fetcher);
}

void fp8_remote_release(Fp8Remote *remote, Fp8Range range) {
    pthread_mutex_lock(&remote->fetcher->lock);
    if (range.begin < range.end)
        fp8_pieces_release(remote, range);
    pthread_mutex_unlock(&remote->fetcher->lock);
}

// The output may need the same disk, so most of it is left alone.
void fp8_remote_keep_everything(Fp8Remote *remote) {
    Fp8Fetcher *self = remote->fetcher;
    const uint64_t room = fp8_shelf_free_bytes() / 4;
    pthread_mutex_lock(&self->lock);
    if (!remote->keeps_everything && self->kept_bytes + remote->size <= room) {
        remote->keeps_everything = true;
        self->kept_bytes += remote->size;
    }
    pthread_mutex_unlock(&self->lock);
}
