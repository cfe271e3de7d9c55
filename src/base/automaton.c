#include "base/automaton.h"

typedef enum { FREE, AT_START, AT_END, ONE_OF, ACCEPT } EdgeKind;

typedef struct Edge {
    struct Edge *next;
    EdgeKind kind;
    void *to; // a state, or the pattern that is accepted
    Fp8ByteSet bytes;
} Edge;

struct Fp8State {
    Fp8State *child, *sibling; // reached by one byte each
    Edge *edges;
    Fp8State *next_active[2]; // by the round's parity
    uint64_t round : 56;      // in which it was last active
    uint64_t byte : 8;
};

static const Fp8ByteSet any_byte = {{UINT64_MAX, UINT64_MAX, UINT64_MAX, UINT64_MAX}};

static Fp8State *new_state(Fp8Automaton *self) {
    self->states++;
    return FP8_NEW(self->arena, Fp8State, 1);
}

Fp8State *fp8_automaton_start(Fp8Automaton *self, Fp8Arena *arena) {
    self->arena = arena;
    return self->start ? self->start : (self->start = new_state(self));
}

static Fp8State *child_of(const Fp8State *state, char byte) {
    Fp8State *child = state->child;
    while (child && child->byte != (uint8_t)byte)
        child = child->sibling;
    return child;
}

Fp8State *fp8_after_text(Fp8Automaton *self, Fp8State *from, const char *text, size_t length) {
    for (size_t i = 0; from && i < length; i++) {
        Fp8State *child = child_of(from, text[i]);
        if (!child && (child = new_state(self))) {
            *child = (Fp8State){.sibling = from->child, .byte = (uint8_t)text[i]};
            from->child = child;
        }
        from = child;
    }
    return from;
}

static bool add_edge(Fp8Automaton *self, Fp8State *from, Edge edge) {
    Edge *copy = FP8_NEW(self->arena, Edge, 1);
    if (copy) {
        *copy = edge;
        copy->next = from->edges;
        from->edges = copy;
    }
    return copy;
}

// Keys are the owner's address and what it is looked up by, in letters, since they are names.
enum { KEY_BYTES = 2 * (sizeof(uintptr_t) + sizeof(Fp8ByteSet)) + 2 };

static size_t spell(char *key, const void *bytes, size_t size) {
    for (size_t i = 0; i < 2 * size; i++)
        key[i] = (char)('a' + (((const uint8_t *)bytes)[i / 2] >> i % 2 * 4 & 15));
    return 2 * size;
}

static void start_key(char key[KEY_BYTES], const Fp8State *from, char kind, const void *bytes,
                      size_t size) {
    size_t length = spell(key, &(uintptr_t){(uintptr_t)from}, sizeof(uintptr_t));
    key[length++] = kind;
    length += spell(key + length, bytes, size);
    key[length] = '\0';
}

static bool share(Fp8Automaton *self, const char *text, size_t length, const char *key,
                  const Fp8State *state) {
    const char *name = fp8_arena_join(self->arena, text, length, key);
    return name && fp8_names_put(&self->shared, self->arena, name, state);
}

// `edge.to` is NULL for a state of the edge's own.
static Fp8State *follow(Fp8Automaton *self, Fp8State *from, Edge edge) {
    if (!from)
        return NULL;
    char key[KEY_BYTES];
    const bool has_bytes = edge.kind == ONE_OF;
    start_key(key, from, (char)('0' + edge.kind),
              has_bytes ? (void *)&edge.bytes : (void *)&edge.to,
              has_bytes ? sizeof edge.bytes : sizeof edge.to);
    Fp8State *known = fp8_names_get(&self->shared, key);
    if (known)
        return known;
    return (edge.to || (edge.to = new_state(self))) && add_edge(self, from, edge) &&
                   share(self, "", 0, key, edge.to)
               ? edge.to
               : NULL;
}

Fp8State *fp8_after_one_of(Fp8Automaton *self, Fp8State *from, const Fp8ByteSet *bytes) {
    return follow(self, from, (Edge){.kind = ONE_OF, .bytes = *bytes});
}

Fp8State *fp8_after_any_byte(Fp8Automaton *self, Fp8State *from) {
    return fp8_after_one_of(self, from, &any_byte);
}

Fp8State *fp8_at_start(Fp8Automaton *self, Fp8State *from) {
    return from == self->start ? from : follow(self, from, (Edge){.kind = AT_START});
}

Fp8State *fp8_at_end(Fp8Automaton *self, Fp8State *from) {
    return follow(self, from, (Edge){.kind = AT_END});
}

Fp8State *fp8_automaton_junction(Fp8Automaton *self, Fp8State *from, char kind, const char *text,
                                 size_t length) {
    if (!from)
        return NULL;
    char key[KEY_BYTES];
    start_key(key, from, kind, "", 0);
    Fp8State *state = fp8_names_get_joined(&self->shared, text, length, key);
    if (state)
        return state;
    return (state = new_state(self)) && share(self, text, length, key, state) ? state : NULL;
}

bool fp8_automaton_link(Fp8Automaton *self, Fp8State *from, Fp8State *junction) {
    return junction && follow(self, from, (Edge){.kind = FREE, .to = junction});
}

Fp8State *fp8_after_anything(Fp8Automaton *self, Fp8State *from) {
    Fp8State *loop = fp8_automaton_junction(self, from, '*', "", 0);
    if (!fp8_automaton_link(self, from, loop))
        return NULL;
    return loop->edges || add_edge(self, loop, (Edge){NULL, ONE_OF, loop, any_byte}) ? loop : NULL;
}

Fp8State *fp8_after_glob(Fp8Automaton *self, Fp8State *from, const char *glob) {
    while (*glob) {
        const size_t length = strcspn(glob, "*");
        from = length ? fp8_after_text(self, from, glob, length) : fp8_after_anything(self, from);
        glob += length ? length : strspn(glob, "*");
    }
    return from;
}

bool fp8_automaton_accept(Fp8Automaton *self, Fp8State *state, void *pattern) {
    return state && add_edge(self, state, (Edge){.kind = ACCEPT, .to = pattern});
}

// The states that are active after some number of bytes.
typedef struct {
    Fp8State *first, *last;
    uint64_t round;
} Active;

static void activate(Active *active, Fp8State *state) {
    if (!state || state->round == active->round)
        return;
    state->round = active->round & ((UINT64_C(1) << 56) - 1);
    state->next_active[active->round & 1] = NULL;
    *(active->last ? &active->last->next_active[active->round & 1] : &active->first) = state;
    active->last = state;
}

bool fp8_automaton_match(Fp8Automaton *self, const char *name, uint32_t most_steps,
                         Fp8MatchVisitor *visit, void *context) {
    const uint64_t budget = (strlen(name) + 1) * most_steps;
    uint64_t steps = 0;
    Active now = {.round = ++self->round};
    activate(&now, self->start);
    for (const char *at = name; now.first; at++) {
        for (const Fp8State *state = now.first; state; state = state->next_active[now.round & 1]) {
            if (++steps > budget)
                return false;
            for (const Edge *edge = state->edges; edge; edge = edge->next, steps++) {
                if (edge->kind == ACCEPT && !visit(context, edge->to))
                    return true;
                if (edge->kind == FREE || (edge->kind == AT_START && at == name) ||
                    (edge->kind == AT_END && !*at))
                    activate(&now, edge->to);
            }
        }
        const uint8_t byte = (uint8_t)*at;
        Active next = {.round = ++self->round};
        for (const Fp8State *state = byte ? now.first : NULL; state;
             state = state->next_active[now.round & 1]) {
            activate(&next, child_of(state, *at));
            for (const Edge *edge = state->edges; edge; edge = edge->next)
                if (edge->kind == ONE_OF && edge->bytes.words[byte / 64] >> byte % 64 & 1)
                    activate(&next, edge->to);
        }
        now = next;
    }
    return true;
}
