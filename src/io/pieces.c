#include "io/pieces.h"

#include <string.h>

enum {
    SMALLEST_MISS = 16 << 10,
    SMALLEST_SHARE = 2 << 20,
    LONGEST_RUN = 128 << 20,
    // One piece on its way for each connection, and one that waits for the readers.
    MOST_AHEAD = 2 * FP8_CONNECTIONS * FP8_LARGEST_BLOCK,
    MOST_SPARE = 512 << 20,
};

static size_t first_ending_after(const Fp8Remote *remote, uint64_t offset) {
    size_t first = 0;
    for (size_t count = remote->pieces.count; count;) {
        const size_t half = count / 2;
        const bool is_before = remote->pieces.items[first + half]->range.end <= offset;
        first += is_before ? half + 1 : 0;
        count = is_before ? count - half - 1 : half;
    }
    return first;
}

Fp8Piece *fp8_piece_at(const Fp8Remote *remote, uint64_t offset) {
    const size_t index = first_ending_after(remote, offset);
    Fp8Piece *piece = index < remote->pieces.count ? remote->pieces.items[index] : NULL;
    return piece && piece->range.begin <= offset && piece->state != FP8_ABSENT ? piece : NULL;
}

static bool enqueue(Fp8PieceQueue *queue, Fp8Piece *piece) {
    if (queue->next == queue->list.count)
        queue->next = queue->list.count = 0;
    return FP8_APPEND(&piece->remote->books->arena, queue->list, piece);
}

static void set_spare(Fp8Piece *piece, bool is_spare) {
    piece->remote->books->spare_bytes -= piece->is_spare ? fp8_piece_bytes(piece) : 0;
    piece->remote->books->spare_bytes += is_spare ? fp8_piece_bytes(piece) : 0;
    piece->is_spare = is_spare;
}

// Pieces get smaller towards the end, so that all connections finish together.
static uint64_t share_of(uint64_t bytes_left) {
    return fp8_min(fp8_max(bytes_left / 2 / FP8_CONNECTIONS, SMALLEST_SHARE), FP8_LARGEST_BLOCK);
}

// The piece for the start of `range`. A gap is filled by the piece before it, if that still waits
// in the same line, or else by a new one.
static Fp8Piece *cover(Fp8Remote *remote, Fp8Range range, uint64_t most_bytes, bool is_urgent) {
    Fp8PieceList *all = &remote->pieces;
    const size_t index = first_ending_after(remote, range.begin);
    if (index < all->count && all->items[index]->range.begin <= range.begin)
        return all->items[index];
    if (index < all->count)
        range.end = fp8_min(range.end, all->items[index]->range.begin);
    Fp8Piece *piece = index ? all->items[index - 1] : NULL;
    if (piece && piece->range.end == range.begin && piece->state == FP8_PLANNED &&
        piece->is_urgent == is_urgent && fp8_piece_bytes(piece) < most_bytes) {
        const bool is_spare = piece->is_spare;
        set_spare(piece, false);
        piece->range.end = fp8_min(range.end, piece->range.begin + most_bytes);
        set_spare(piece, is_spare);
        return piece;
    }
    Fp8Arena *arena = &remote->books->arena;
    if (!(piece = FP8_NEW(arena, Fp8Piece, 1)) || !FP8_APPEND(arena, *all, piece))
        return NULL;
    piece->remote = remote;
    piece->range = (Fp8Range){range.begin, fp8_min(range.end, range.begin + most_bytes)};
    memmove((void *)(all->items + index + 1), (void *)(all->items + index),
            (all->count - 1 - index) * sizeof(Fp8Piece *));
    return all->items[index] = piece;
}

static void drop_oldest_spares(Fp8Pieces *books) {
    while (books->spare_bytes > MOST_SPARE && books->spare.next < books->spare.list.count) {
        Fp8Piece *oldest = books->spare.list.items[books->spare.next++];
        set_spare(oldest, false);
        fp8_piece_settle(oldest);
    }
}

bool fp8_pieces_want(Fp8Remote *remote, Fp8Range range) {
    Fp8Pieces *books = remote->books;
    range.end = fp8_min(range.end, remote->size);
    drop_oldest_spares(books);
    for (const uint64_t share = share_of(range.end - range.begin); range.begin < range.end;) {
        Fp8Piece *piece = cover(remote, range, share, true);
        if (!piece)
            return false;
        const bool is_new = piece->state == FP8_ABSENT;
        if ((is_new && !enqueue(&books->spare, piece)) ||
            (piece->state <= FP8_PLANNED && !piece->is_urgent && !enqueue(&books->urgent, piece)))
            return false;
        if (is_new) {
            set_spare(piece, true);
            piece->state = FP8_PLANNED;
        }
        piece->is_urgent = true;
        range.begin = piece->range.end;
    }
    return true;
}

bool fp8_pieces_want_for_read(Fp8Remote *remote, Fp8Range range) {
    uint64_t at = range.begin;
    for (const Fp8Piece *piece; at < range.end && (piece = fp8_piece_at(remote, at));)
        at = piece->range.end;
    if (at < range.end) {
        const Fp8Range last = remote->last_miss;
        const uint64_t run = at == last.end ? fp8_min(4 * (last.end - last.begin), LONGEST_RUN) : 0;
        range.end = fp8_max(range.end, at + fp8_max(run, SMALLEST_MISS));
        remote->last_miss = (Fp8Range){at, range.end};
    }
    return fp8_pieces_want(remote, range);
}

bool fp8_pieces_claim(Fp8Remote *remote, Fp8Range range, uint64_t bytes_to_follow) {
    while (range.begin < range.end) {
        Fp8Piece *piece =
            cover(remote, range, share_of(range.end - range.begin + bytes_to_follow), false);
        if (!piece || (piece->state == FP8_ABSENT && !enqueue(&remote->books->claimed, piece)))
            return false;
        if (piece->state == FP8_ABSENT)
            piece->state = FP8_PLANNED;
        if (!piece->claims++)
            piece->claimed_bytes = piece->consumed_bytes = 0;
        piece->claimed_bytes += fp8_min(range.end, piece->range.end) - range.begin;
        if (fp8_piece_bytes(piece) > FP8_SMALL_BLOCK)
            set_spare(piece, false);
        range.begin = piece->range.end;
    }
    return true;
}

void fp8_pieces_release(Fp8Remote *remote, Fp8Range range) {
    for (size_t i = first_ending_after(remote, range.begin);
         i < remote->pieces.count && remote->pieces.items[i]->range.begin < range.end; i++) {
        Fp8Piece *piece = remote->pieces.items[i];
        piece->claims -= piece->claims > 0;
        fp8_piece_settle(piece);
    }
}

static Fp8Piece *first_planned(Fp8PieceQueue *queue) {
    for (; queue->next < queue->list.count; queue->next++) {
        Fp8Piece *piece = queue->list.items[queue->next];
        if (piece->state == FP8_PLANNED && !piece->remote->failure)
            return piece;
    }
    return NULL;
}

Fp8Piece *fp8_pieces_next(Fp8Pieces *books) {
    Fp8Piece *urgent = first_planned(&books->urgent);
    return urgent || books->ahead_bytes >= MOST_AHEAD ? urgent : first_planned(&books->claimed);
}

// A place in the file is as large as the largest piece. Memory is dearer than that.
static uint64_t room_taken(const Fp8Piece *piece) {
    return !piece->is_ahead ? 0 : piece->place.memory ? 16 * FP8_SMALL_BLOCK : FP8_LARGEST_BLOCK;
}

bool fp8_piece_begin(Fp8Piece *piece) {
    Fp8Pieces *books = piece->remote->books;
    if (!fp8_shelf_reserve(&piece->place, &books->shelf, &books->arena, fp8_piece_bytes(piece)))
        return false;
    piece->state = FP8_FETCHING;
    piece->is_ahead = !piece->is_urgent;
    books->ahead_bytes += room_taken(piece);
    return true;
}

void fp8_piece_ask_for(Fp8Piece *piece) {
    piece->remote->books->ahead_bytes -= room_taken(piece);
    piece->is_ahead = false;
}

void fp8_piece_settle(Fp8Piece *piece) {
    Fp8Pieces *books = piece->remote->books;
    const uint64_t size = fp8_piece_bytes(piece);
    const bool is_used_up =
        size > FP8_SMALL_BLOCK && piece->consumed_bytes >= fp8_max(size, piece->claimed_bytes);
    if (piece->readers || (!is_used_up && (piece->claims || piece->is_spare)))
        return;
    fp8_piece_ask_for(piece);
    if (piece->state == FP8_FETCHING ||
        (piece->state == FP8_HELD && piece->remote->keeps_everything))
        return;
    if (piece->state == FP8_HELD)
        fp8_shelf_vacate(&books->shelf, &books->arena, &piece->place);
    set_spare(piece, false);
    *piece = (Fp8Piece){.remote = piece->remote, .range = piece->range, .claims = piece->claims};
}
