// The fetcher's books: which pieces of each remote file are wanted, on their way or here, and what
// to fetch next. Nothing here blocks; the fetcher's lock guards it all.
#pragma once

#include "io/shelf.h"
#include "io/transport.h"

typedef struct Fp8Remote Fp8Remote;

enum { FP8_CONNECTIONS = 16 };

typedef enum { FP8_ABSENT, FP8_PLANNED, FP8_FETCHING, FP8_HELD } Fp8PieceState;

// What one request fetches, and what is let go of at once.
typedef struct {
    Fp8Remote *remote;
    Fp8Range range;
    Fp8Place place;
    Fp8PieceState state;
    uint32_t claims, readers;
    uint64_t claimed_bytes, consumed_bytes;
    bool is_urgent;
    bool is_ahead; // fetched, or being so, and not yet asked for
    bool is_spare; // no claim brought it here, so nobody will say when it can go
} Fp8Piece;

typedef FP8_LIST(Fp8Piece *) Fp8PieceList;

// A piece that has moved on stays in line, and is passed over.
typedef struct {
    Fp8PieceList list;
    size_t next;
} Fp8PieceQueue;

typedef struct {
    Fp8Arena arena;
    Fp8Shelf shelf;
    Fp8PieceQueue urgent, claimed, spare;
    uint64_t ahead_bytes, spare_bytes;
} Fp8Pieces;

struct Fp8Remote {
    struct Fp8Fetcher *fetcher;
    Fp8Pieces *books;
    void *file;
    uint64_t size;
    Fp8PieceList pieces; // sorted, with gaps where nothing was ever wanted
    Fp8Range last_miss;  // what the latest read that nobody foresaw made it fetch
    Fp8HeaderEnd *header_end;
    bool is_peeked, starts_over, keeps_everything;
    const Fp8Error *failure;
};

static inline uint64_t fp8_piece_bytes(const Fp8Piece *piece) {
    return piece->range.end - piece->range.begin;
}

// The piece that holds this byte, unless that is absent; else NULL.
Fp8Piece *fp8_piece_at(const Fp8Remote *remote, uint64_t offset);

// These fail only for lack of memory. What is wanted goes before all that is claimed.
bool fp8_pieces_want(Fp8Remote *remote, Fp8Range range);
bool fp8_pieces_want_for_read(Fp8Remote *remote, Fp8Range range); // and more, if reads run on
bool fp8_pieces_claim(Fp8Remote *remote, Fp8Range range, uint64_t bytes_to_follow);
void fp8_pieces_release(Fp8Remote *remote, Fp8Range range);

Fp8Piece *fp8_pieces_next(Fp8Pieces *books); // to fetch; NULL if there is none, or no room for it
bool fp8_piece_begin(Fp8Piece *piece);
void fp8_piece_ask_for(Fp8Piece *piece);
void fp8_piece_settle(Fp8Piece *piece); // lets go of it if nobody needs it any more
