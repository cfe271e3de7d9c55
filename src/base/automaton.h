// Matches a name against many patterns in one pass. Patterns that start alike share their states,
// as in a trie, so the cost follows the name's length and not their number. Nothing backtracks.
#pragma once

#include "base/names.h"

// Stands for the texts that lead to it, which no later addition changes.
typedef struct Fp8State Fp8State;

// Empty when zeroed. Not thread-safe, since matching marks its states.
typedef struct {
    Fp8Arena *arena;
    Fp8State *start;
    Fp8Names shared; // the states and edges that are not reached by one byte
    size_t states;
    uint64_t round;
} Fp8Automaton;

typedef struct {
    uint64_t words[4];
} Fp8ByteSet;

static inline void fp8_byte_set_add(Fp8ByteSet *set, unsigned first, unsigned last) {
    for (unsigned byte = first; byte <= last; byte++)
        set->words[byte / 64] |= UINT64_C(1) << byte % 64;
}

// Each gives the state that follows `from`. NULL if memory ran out, or if `from` is NULL.
Fp8State *fp8_automaton_start(Fp8Automaton *self, Fp8Arena *arena);
Fp8State *fp8_after_text(Fp8Automaton *self, Fp8State *from, const char *text, size_t length);
Fp8State *fp8_after_one_of(Fp8Automaton *self, Fp8State *from, const Fp8ByteSet *bytes);
Fp8State *fp8_after_any_byte(Fp8Automaton *self, Fp8State *from);
Fp8State *fp8_after_anything(Fp8Automaton *self, Fp8State *from);
Fp8State *fp8_at_start(Fp8Automaton *self, Fp8State *from);
Fp8State *fp8_at_end(Fp8Automaton *self, Fp8State *from);
Fp8State *fp8_after_glob(Fp8Automaton *self, Fp8State *from, const char *glob); // * is the wildcard

// A state for links to lead to. It is shared by all who give the same `from`, `kind` and text, so
// these must say what it stands for.
Fp8State *fp8_automaton_junction(Fp8Automaton *self, Fp8State *from, char kind, const char *text,
                                 size_t length);
bool fp8_automaton_link(Fp8Automaton *self, Fp8State *from, Fp8State *junction);

// A name matches if any start of it leads to this state.
bool fp8_automaton_accept(Fp8Automaton *self, Fp8State *state, void *pattern);

// Hears of a pattern that matches, perhaps more than once. Returns whether to go on.
typedef bool Fp8MatchVisitor(void *context, void *pattern);

// False if it gave up, since more than `most_steps` for each byte were not enough.
bool fp8_automaton_match(Fp8Automaton *self, const char *name, uint32_t most_steps,
                         Fp8MatchVisitor *visit, void *context);
