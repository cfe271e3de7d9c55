// Turns a pickle into a graph of plain values. Nothing is imported or called: a global is only its
// name, and a call is only a record of what was to be called with what.
#pragma once

#include "base/arena.h"

enum {
    FP8_PICKLE_MAX_BYTES = 100000000,
    FP8_PICKLE_MAX_OPCODES = 4000000,
    FP8_PICKLE_LONGEST_STRING = 1024,
};

#define FP8_PICKLE_DAMAGED "so it is damaged; download or save it again"

typedef enum {
    FP8_PICKLE_NONE,
    FP8_PICKLE_INTEGER, // booleans too
    FP8_PICKLE_STRING,
    FP8_PICKLE_OPAQUE, // a float, bytes, an integer past 64 bits, a long string or one with a NUL
    FP8_PICKLE_GLOBAL,
    // From here on a value can hold others.
    FP8_PICKLE_TUPLE,
    FP8_PICKLE_LIST, // sets too
    FP8_PICKLE_DICT,
    FP8_PICKLE_CALL,
    FP8_PICKLE_PERSISTENT, // stands for something outside the pickle; `arguments` is its id
} Fp8PickleKind;

typedef struct Fp8PickleValue Fp8PickleValue;
typedef FP8_LIST(Fp8PickleValue *) Fp8PickleValues;

// Values may be shared, and may hold themselves.
struct Fp8PickleValue {
    Fp8PickleKind kind;
    bool has_pairs; // `items` are keys and values in turn: a dict, or an object that is like one
    uint32_t visit; // 0; free for whoever walks the graph
    int64_t number;
    const char *text;
    Fp8PickleValues items;
    Fp8PickleValue *callee, *arguments, *state;
};

typedef struct {
    const uint8_t *bytes;
    size_t size, position;
    bool ran_out;               // the failure was for lack of bytes
    Fp8PickleValues persistent; // every such value so far
} Fp8PickleInput;

// Reads the next pickle, of protocol 2 to 5.
bool fp8_pickle_read(Fp8PickleValue **root, Fp8PickleInput *input, Fp8Arena *arena);

// These accept NULL and values of any kind.
Fp8PickleValue *fp8_pickle_item(const Fp8PickleValue *tuple, size_t index);   // NULL if absent
Fp8PickleValue *fp8_pickle_get(const Fp8PickleValue *pairs, const char *key); // NULL if absent
const char *fp8_pickle_string(const Fp8PickleValue *value);                   // "" unless it is one
const char *fp8_pickle_global(const Fp8PickleValue *value);        // "module.name", or ""
bool fp8_pickle_size(uint64_t *size, const Fp8PickleValue *value); // from 0 to FP8_MAX_SIZE
