#include "base/regex.h"

#include <ctype.h>
#include <stdlib.h>

enum { MOST_DEPTH = 32, MOST_REPEATS = 1000, WORK_PER_BYTE = 64, ENDLESS = MOST_REPEATS + 1 };

// The functions that give a state give NULL if memory ran out, or with `is_unread` set.
typedef struct {
    Fp8Automaton *automaton;
    size_t work_left; // in bytes of the text; repeats read theirs again
    int depth;
    bool is_unread;
} Reader;

static Fp8State *give_up(Reader *self) {
    self->is_unread = true;
    return NULL;
}

// Where the byte, escape, class or group at `at` ends; NULL if it does not.
static const char *atom_end(const char *at) {
    int depth = 0;
    do {
        if (*at == '[') {
            at += 1 + (at[1] == '^');
            for (bool first = true; *at && (first || *at != ']'); first = false)
                at += *at == '\\' && at[1] ? 2 : 1;
        } else if (*at == '\\') {
            at++;
        } else {
            depth += (*at == '(') - (*at == ')');
        }
        if (!*at++ || depth < 0)
            return NULL;
    } while (depth);
    return at;
}

// Adds the byte or escape at the cursor, and gives that byte: 0 for a class, and -1 if unknown.
static int read_member(Fp8ByteSet *set, const char **cursor) {
    const bool is_escape = **cursor == '\\';
    const uint8_t byte = (uint8_t)(*cursor)[is_escape];
    *cursor += 1 + is_escape;
    if (byte >= 0x80 || (is_escape && isalnum(byte) && !strchr("dDwWsS", byte)))
        return -1;
    if (!is_escape || !isalnum(byte)) {
        fp8_byte_set_add(set, byte, byte);
        return byte;
    }
    for (int other = 1; other < 256; other++) {
        const bool is_in = tolower(byte) == 'd'   ? isdigit(other)
                           : tolower(byte) == 's' ? isspace(other)
                                                  : isalnum(other) || other == '_';
        if (is_in == !isupper(byte))
            fp8_byte_set_add(set, (unsigned)other, (unsigned)other);
    }
    return 0;
}

static Fp8State *after_class(Reader *self, Fp8State *from, const char *at, const char *end) {
    Fp8ByteSet set = {0};
    const bool is_inverted = *at == '^';
    for (at += is_inverted; at < end;) {
        const int first = read_member(&set, &at);
        if (first < 0)
            return give_up(self);
        if (*at != '-' || at + 1 >= end)
            continue;
        at++;
        const int last = read_member(&set, &at);
        if (!first || last < first)
            return give_up(self);
        fp8_byte_set_add(&set, (unsigned)first, (unsigned)last);
    }
    for (int i = 0; is_inverted && i < 4; i++)
        set.words[i] = ~set.words[i];
    return fp8_after_one_of(self->automaton, from, &set);
}

static Fp8State *after_choice(Reader *self, Fp8State *from, const char *at, const char *end);

static Fp8State *after_atom(Reader *self, Fp8State *from, const char *at, const char *end) {
    if (!from)
        return NULL;
    if (self->work_left < (size_t)(end - at))
        return give_up(self);
    self->work_left -= (size_t)(end - at);
    switch (*at) {
    case '(':
        return after_choice(self, from, at + (fp8_starts_with(at, "(?:") ? 3 : 1), end - 1);
    case '[':
        return after_class(self, from, at + 1, end - 1);
    case '.':
        return fp8_after_any_byte(self->automaton, from);
    case '^':
        return fp8_at_start(self->automaton, from);
    case '$':
        return fp8_at_end(self->automaton, from);
    case '*':
    case '+':
    case '?':
    case '{':
        return give_up(self);
    default:
        return *at == '\\' && isalnum((uint8_t)at[1])
                   ? after_class(self, from, at, end)
                   : fp8_after_text(self->automaton, from, end - 1, 1);
    }
}

typedef struct {
    unsigned long least, most;
    const char *end; // NULL if it cannot be read
} Repeat;

static Repeat read_repeat(const char *at) {
    Repeat repeat = {*at == '+', *at == '?' ? 1 : ENDLESS, at + 1};
    if (!*at || !strchr("*+?{", *at))
        return (Repeat){1, 1, at};
    if (*at == '{') {
        const char *comma = at + 1 + strspn(at + 1, "0123456789");
        const char *close = *comma == ',' ? comma + 1 + strspn(comma + 1, "0123456789") : comma;
        if (*close != '}' || close == at + 1)
            return (Repeat){0};
        const bool is_endless = close == comma + 1;
        repeat.least = strtoul(at + 1, NULL, 10);
        repeat.most = close == comma ? repeat.least : strtoul(comma + 1, NULL, 10);
        if (is_endless)
            repeat.most = repeat.least;
        if (repeat.most > MOST_REPEATS || repeat.least > repeat.most)
            return (Repeat){0};
        repeat = (Repeat){repeat.least, is_endless ? ENDLESS : repeat.most, close + 1};
    }
    repeat.end += *repeat.end == '?'; // being lazy does not change whether it matches
    return repeat;
}

static Fp8State *after_repeat(Reader *self, Fp8State *from, const char *at, const char *end,
                              Repeat repeat) {
    Fp8Automaton *automaton = self->automaton;
    const bool loops = repeat.most == ENDLESS;
    for (unsigned long i = 0; from && i < repeat.least; i++)
        from = after_atom(self, from, at, end);
    if (loops && *at == '.')
        return fp8_after_anything(automaton, from);
    for (unsigned long i = loops ? ENDLESS - 1 : repeat.least; from && i < repeat.most; i++) {
        Fp8State *next =
            fp8_automaton_junction(automaton, from, loops ? '*' : '?', at, (size_t)(end - at));
        if (!fp8_automaton_link(automaton, from, next) ||
            !fp8_automaton_link(automaton, after_atom(self, loops ? next : from, at, end), next))
            return NULL;
        from = next;
    }
    return from;
}

// Up to the next | or `end`, where it leaves the cursor.
static Fp8State *after_sequence(Reader *self, Fp8State *from, const char **cursor,
                                const char *end) {
    while (from && *cursor < end && **cursor != '|') {
        const char *at = *cursor;
        const char *atom = atom_end(at);
        const Repeat repeat = atom ? read_repeat(atom) : (Repeat){0};
        // A repeat of a character of several bytes would take only the last.
        if (!repeat.end || (repeat.end != atom && (uint8_t)atom[-1] >= 0x80))
            return give_up(self);
        from = after_repeat(self, from, at, atom, repeat);
        *cursor = repeat.end;
    }
    return from;
}

static Fp8State *after_choice(Reader *self, Fp8State *from, const char *at, const char *end) {
    if (++self->depth > MOST_DEPTH)
        return give_up(self);
    const char *cursor = at;
    Fp8State *last = after_sequence(self, from, &cursor, end);
    if (last && cursor < end) {
        Fp8State *join = fp8_automaton_junction(self->automaton, from, '|', at, (size_t)(end - at));
        bool ok = fp8_automaton_link(self->automaton, last, join);
        while (ok && cursor++ < end)
            ok =
                fp8_automaton_link(self->automaton, after_sequence(self, from, &cursor, end), join);
        last = ok ? join : NULL;
    }
    self->depth--;
    return last;
}

bool fp8_regex_add(bool *is_read, Fp8Automaton *automaton, Fp8Arena *arena, const char *regex,
                   void *pattern) {
    const size_t length = strlen(regex);
    Reader self = {automaton, .work_left = WORK_PER_BYTE * length};
    Fp8State *last =
        after_choice(&self, fp8_automaton_start(automaton, arena), regex, regex + length);
    *is_read = !self.is_unread;
    return self.is_unread || fp8_automaton_accept(automaton, last, pattern);
}
