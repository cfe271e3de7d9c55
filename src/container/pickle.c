#include "container/pickle.h"

#include <stdlib.h>

#include "base/checked.h"
#include "base/names.h"

typedef Fp8PickleValue Value;

typedef struct {
    Fp8PickleInput *input;
    Fp8Arena *arena;
    Fp8PickleValues stack, memo;
    FP8_LIST(size_t) marks;
    size_t steps;
} Machine;

typedef struct Opcode Opcode;

struct Opcode {
    bool (*run)(Machine *self, const Opcode *opcode);
    int width; // of the operand in bytes, or how many values it takes from the stack
    Fp8PickleKind kind;
};

enum { TO_MARK = -1 };

static bool fail_malformed(const Machine *self) {
    return FP8_FAIL(self->arena->error, "its pickle is malformed at byte %zu, " FP8_PICKLE_DAMAGED,
                    self->input->position);
}

static bool take_step(Machine *self) {
    return ++self->steps <= FP8_PICKLE_MAX_OPCODES ||
           FP8_FAIL(self->arena->error,
                    "its pickle is over the limit of %d opcodes; save the weights alone, or in "
                    "shards",
                    FP8_PICKLE_MAX_OPCODES);
}

static const uint8_t *read_bytes(const Machine *self, uint64_t size) {
    Fp8PickleInput *input = self->input;
    if (size > input->size - input->position) {
        input->ran_out = true;
        (void)FP8_FAIL(self->arena->error, "its pickle is truncated, " FP8_PICKLE_DAMAGED);
        return NULL;
    }
    input->position += size;
    return input->bytes + input->position - size;
}

static bool read_number(uint64_t *number, const Machine *self, int width) {
    const uint8_t *bytes = read_bytes(self, (uint64_t)width);
    *number = bytes ? fp8_load_le(bytes, width) : 0;
    return bytes;
}

static const char *read_line(const Machine *self) {
    const uint8_t *start = self->input->bytes + self->input->position;
    const size_t left = self->input->size - self->input->position;
    const uint8_t *end = memchr(start, '\n', left);
    const size_t length = end ? (size_t)(end - start) : left;
    return read_bytes(self, length + 1) ? fp8_arena_copy(self->arena, start, length) : NULL;
}

static Value *push(Machine *self, Value value) {
    Value *copy = FP8_NEW(self->arena, Value, 1);
    if (!copy || !FP8_APPEND(self->arena, self->stack, copy))
        return NULL;
    *copy = value;
    return copy;
}

// What lies below the last mark is out of reach.
static size_t reachable(const Machine *self) {
    return self->stack.count - (self->marks.count ? self->marks.items[self->marks.count - 1] : 0);
}

static Value *top(const Machine *self) {
    return reachable(self) || fail_malformed(self) ? self->stack.items[self->stack.count - 1]
                                                   : NULL;
}

// The values stay valid until the next push.
static bool pop(Fp8PickleValues *values, Machine *self, int count) {
    if (count == TO_MARK ? !self->marks.count : reachable(self) < (size_t)count)
        return fail_malformed(self);
    const size_t taken = count == TO_MARK ? reachable(self) : (size_t)count;
    self->marks.count -= count == TO_MARK;
    self->stack.count -= taken;
    *values = (Fp8PickleValues){taken ? self->stack.items + self->stack.count : NULL, taken, 0};
    return true;
}

static Value *pop_one(Machine *self) {
    Value *value = top(self);
    self->stack.count -= value != NULL;
    return value;
}

static bool extend(const Machine *self, Value *target, const Fp8PickleValues *values) {
    for (size_t i = 0; i < values->count; i++)
        if (!FP8_APPEND(self->arena, target->items, values->items[i]))
            return false;
    return true;
}

static bool skip(Machine *self, const Opcode *opcode) {
    return read_bytes(self, (uint64_t)opcode->width);
}

static bool mark(Machine *self, const Opcode *opcode) {
    (void)opcode;
    return FP8_APPEND(self->arena, self->marks, self->stack.count);
}

static bool discard(Machine *self, const Opcode *opcode) {
    Fp8PickleValues unused;
    return pop(&unused, self, reachable(self) ? opcode->width : TO_MARK);
}

static bool constant(Machine *self, const Opcode *opcode) {
    return push(self, (Value){.kind = opcode->kind, .number = opcode->width});
}

// Only the one of four bytes has a sign.
static bool fixed_number(Machine *self, const Opcode *opcode) {
    uint64_t bits;
    return read_number(&bits, self, opcode->width) &&
           push(self, (Value){.kind = opcode->kind,
                              .number = opcode->width == 4 ? (int32_t)bits : (int64_t)bits});
}

// Python 2 writes integers past 32 bits so.
static bool decimal_number(Machine *self, const Opcode *opcode) {
    const char *line = read_line(self);
    if (!line)
        return false;
    char *end;
    const int64_t number = strtoll(line, &end, 10);
    return (end > line && !*end) ? push(self, (Value){.kind = opcode->kind, .number = number}) != 0
                                 : fail_malformed(self);
}

// A length, and then that many bytes.
static bool counted(Machine *self, const Opcode *opcode) {
    uint64_t size;
    const uint8_t *bytes = read_number(&size, self, opcode->width) ? read_bytes(self, size) : NULL;
    if (!bytes)
        return false;
    if (opcode->kind == FP8_PICKLE_STRING && size <= FP8_PICKLE_LONGEST_STRING &&
        !memchr(bytes, 0, size)) {
        const char *text = fp8_arena_copy(self->arena, bytes, size);
        return text && push(self, (Value){.kind = opcode->kind, .text = text});
    }
    if (opcode->kind != FP8_PICKLE_INTEGER || size > 8)
        return push(self, (Value){.kind = FP8_PICKLE_OPAQUE});
    const uint64_t sign = size && size < 8 && bytes[size - 1] >= 0x80 ? UINT64_MAX << 8 * size : 0;
    return push(self, (Value){.kind = opcode->kind,
                              .number = (int64_t)(fp8_load_le(bytes, (int)size) | sign)});
}

static bool collect(Machine *self, const Opcode *opcode) {
    Fp8PickleValues values;
    Value made = {.kind = opcode->kind, .has_pairs = opcode->kind == FP8_PICKLE_DICT};
    return pop(&values, self, opcode->width) && extend(self, &made, &values) && push(self, made);
}

static bool add_items(Machine *self, const Opcode *opcode) {
    Fp8PickleValues values;
    Value *target = pop(&values, self, opcode->width) ? top(self) : NULL;
    if (!target)
        return false;
    const bool pairs = opcode->kind == FP8_PICKLE_DICT;
    if (target->kind == FP8_PICKLE_CALL && !target->items.count)
        target->has_pairs = pairs;
    if ((target->kind != opcode->kind && target->kind != FP8_PICKLE_CALL) ||
        target->has_pairs != pairs || (pairs && values.count % 2))
        return fail_malformed(self);
    return extend(self, target, &values);
}

// Python numbers these as it goes, so a higher index could only be meant to waste memory.
static bool remember(Machine *self, const Opcode *opcode) {
    uint64_t index = self->memo.count;
    Value *value = !opcode->width || read_number(&index, self, opcode->width) ? top(self) : NULL;
    if (!value || (index > self->steps && !fail_malformed(self)))
        return false;
    while (self->memo.count <= index)
        if (!FP8_APPEND(self->arena, self->memo, NULL))
            return false;
    self->memo.items[index] = value;
    return true;
}

static bool recall(Machine *self, const Opcode *opcode) {
    uint64_t index;
    if (!read_number(&index, self, opcode->width))
        return false;
    return index < self->memo.count && self->memo.items[index]
               ? FP8_APPEND(self->arena, self->stack, self->memo.items[index])
               : fail_malformed(self);
}

static bool global(Machine *self, const Opcode *opcode) {
    const char *parts[2];
    Fp8PickleValues values;
    if (!pop(&values, self, opcode->width))
        return false;
    for (size_t i = 0; i < 2; i++) {
        if (!(parts[i] = values.count ? fp8_pickle_string(values.items[i]) : read_line(self)))
            return false;
        if (!*parts[i] || strlen(parts[i]) > FP8_PICKLE_LONGEST_STRING)
            return fail_malformed(self);
    }
    const char *name = fp8_arena_print(self->arena, "%s.%s", parts[0], parts[1]);
    // Two remembered strings can make a long name again and again.
    self->steps += name ? strlen(name) / sizeof(Value) : 0;
    return name && push(self, (Value){.kind = FP8_PICKLE_GLOBAL, .text = name});
}

// Python 2 gives an OrderedDict its contents as a list of pairs.
static bool fill_ordered_dict(Machine *self, Value *dict) {
    const Value *list = fp8_pickle_item(dict->arguments, 0);
    *dict = (Value){.kind = FP8_PICKLE_DICT, .has_pairs = true};
    if (list && list->kind != FP8_PICKLE_LIST)
        return fail_malformed(self);
    for (size_t i = 0; list && i < list->items.count; i++) {
        const Fp8PickleValues *pair = &list->items.items[i]->items;
        if (!(pair->count == 2 || fail_malformed(self)) || !take_step(self) ||
            !extend(self, dict, pair))
            return false;
    }
    return true;
}

static bool call(Machine *self, const Opcode *opcode) {
    Fp8PickleValues values;
    if (!pop(&values, self, opcode->width) || !(values.count || fail_malformed(self)))
        return false;
    Value made = {.kind = FP8_PICKLE_CALL, .callee = values.items[0]};
    if (opcode->width == 2) {
        made.arguments = values.items[1];
    } else {
        if (!(made.arguments = FP8_NEW(self->arena, Value, 1)) ||
            !extend(self, made.arguments,
                    &(Fp8PickleValues){values.items + 1, values.count - 1, 0}))
            return false;
        made.arguments->kind = FP8_PICKLE_TUPLE;
    }
    return (!fp8_equal(fp8_pickle_global(made.callee), "collections.OrderedDict") ||
            fill_ordered_dict(self, &made)) &&
           push(self, made);
}

static bool set_state(Machine *self, const Opcode *opcode) {
    (void)opcode;
    Value *state = pop_one(self);
    Value *target = state ? top(self) : NULL;
    if (!target)
        return false;
    target->state = state;
    return target->kind == FP8_PICKLE_CALL || target->kind == FP8_PICKLE_DICT ||
           fail_malformed(self);
}

static bool persistent(Machine *self, const Opcode *opcode) {
    Value *id = pop_one(self);
    Value *made = id ? push(self, (Value){.kind = opcode->kind, .arguments = id}) : NULL;
    return made && FP8_APPEND(self->arena, self->input->persistent, made);
}

// The comments give pickletools' names.
static const Opcode opcodes[256] = {
    [0x80] = {skip, .width = 1},                     // PROTO
    [0x95] = {skip, .width = 8},                     // FRAME
    ['('] = {mark, .width = 0},                      // MARK
    ['0'] = {discard, .width = 1},                   // POP
    ['1'] = {discard, .width = TO_MARK},             // POP_MARK
    ['N'] = {constant, 0, FP8_PICKLE_NONE},          // NONE
    [0x88] = {constant, 1, FP8_PICKLE_INTEGER},      // NEWTRUE
    [0x89] = {constant, 0, FP8_PICKLE_INTEGER},      // NEWFALSE
    ['K'] = {fixed_number, 1, FP8_PICKLE_INTEGER},   // BININT1
    ['M'] = {fixed_number, 2, FP8_PICKLE_INTEGER},   // BININT2
    ['J'] = {fixed_number, 4, FP8_PICKLE_INTEGER},   // BININT
    ['G'] = {fixed_number, 8, FP8_PICKLE_OPAQUE},    // BINFLOAT
    ['I'] = {decimal_number, 0, FP8_PICKLE_INTEGER}, // INT
    [0x8A] = {counted, 1, FP8_PICKLE_INTEGER},       // LONG1
    [0x8B] = {counted, 4, FP8_PICKLE_INTEGER},       // LONG4
    ['U'] = {counted, 1, FP8_PICKLE_STRING},         // SHORT_BINSTRING
    ['T'] = {counted, 4, FP8_PICKLE_STRING},         // BINSTRING
    [0x8C] = {counted, 1, FP8_PICKLE_STRING},        // SHORT_BINUNICODE
    ['X'] = {counted, 4, FP8_PICKLE_STRING},         // BINUNICODE
    ['C'] = {counted, 1, FP8_PICKLE_OPAQUE},         // SHORT_BINBYTES
    ['B'] = {counted, 4, FP8_PICKLE_OPAQUE},         // BINBYTES
    [0x96] = {counted, 8, FP8_PICKLE_OPAQUE},        // BYTEARRAY8
    [')'] = {collect, 0, FP8_PICKLE_TUPLE},          // EMPTY_TUPLE
    [0x85] = {collect, 1, FP8_PICKLE_TUPLE},         // TUPLE1
    [0x86] = {collect, 2, FP8_PICKLE_TUPLE},         // TUPLE2
    [0x87] = {collect, 3, FP8_PICKLE_TUPLE},         // TUPLE3
    ['t'] = {collect, TO_MARK, FP8_PICKLE_TUPLE},    // TUPLE
    [']'] = {collect, 0, FP8_PICKLE_LIST},           // EMPTY_LIST
    [0x8F] = {collect, 0, FP8_PICKLE_LIST},          // EMPTY_SET
    [0x91] = {collect, TO_MARK, FP8_PICKLE_LIST},    // FROZENSET
    ['}'] = {collect, 0, FP8_PICKLE_DICT},           // EMPTY_DICT
    ['a'] = {add_items, 1, FP8_PICKLE_LIST},         // APPEND
    ['e'] = {add_items, TO_MARK, FP8_PICKLE_LIST},   // APPENDS
    [0x90] = {add_items, TO_MARK, FP8_PICKLE_LIST},  // ADDITEMS
    ['s'] = {add_items, 2, FP8_PICKLE_DICT},         // SETITEM
    ['u'] = {add_items, TO_MARK, FP8_PICKLE_DICT},   // SETITEMS
    [0x94] = {remember, .width = 0},                 // MEMOIZE
    ['q'] = {remember, .width = 1},                  // BINPUT
    ['r'] = {remember, .width = 4},                  // LONG_BINPUT
    ['h'] = {recall, .width = 1},                    // BINGET
    ['j'] = {recall, .width = 4},                    // LONG_BINGET
    ['c'] = {global, .width = 0},                    // GLOBAL
    [0x93] = {global, .width = 2},                   // STACK_GLOBAL
    ['R'] = {call, .width = 2},                      // REDUCE
    [0x81] = {call, .width = 2},                     // NEWOBJ
    [0x92] = {call, .width = 3},                     // NEWOBJ_EX
    ['o'] = {call, .width = TO_MARK},                // OBJ
    ['b'] = {set_state, .width = 1},                 // BUILD
    ['Q'] = {persistent, 1, FP8_PICKLE_PERSISTENT},  // BINPERSID
};

bool fp8_pickle_read(Fp8PickleValue **root, Fp8PickleInput *input, Fp8Arena *arena) {
    Machine self = {.input = input, .arena = arena};
    for (;;) {
        const uint8_t *code = take_step(&self) ? read_bytes(&self, 1) : NULL;
        if (!code)
            return false;
        if (*code == '.')
            return (*root = top(&self));
        if (!opcodes[*code].run)
            return FP8_FAIL(arena->error,
                            "its pickle has the opcode 0x%02X at byte %zu, which is not read; if "
                            "it is not damaged, save it with torch.save's default protocol",
                            *code, input->position - 1);
        if (!opcodes[*code].run(&self, &opcodes[*code]))
            return false;
    }
}

Fp8PickleValue *fp8_pickle_item(const Fp8PickleValue *tuple, size_t index) {
    return tuple && tuple->kind == FP8_PICKLE_TUPLE && index < tuple->items.count
               ? tuple->items.items[index]
               : NULL;
}

// Of repeated keys the last counts, as in Python.
Fp8PickleValue *fp8_pickle_get(const Fp8PickleValue *pairs, const char *key) {
    for (size_t i = pairs && pairs->has_pairs ? pairs->items.count : 0; i; i -= 2)
        if (fp8_equal(fp8_pickle_string(pairs->items.items[i - 2]), key))
            return pairs->items.items[i - 1];
    return NULL;
}

const char *fp8_pickle_string(const Fp8PickleValue *value) {
    return value && value->kind == FP8_PICKLE_STRING ? value->text : "";
}

const char *fp8_pickle_global(const Fp8PickleValue *value) {
    return value && value->kind == FP8_PICKLE_GLOBAL ? value->text : "";
}

bool fp8_pickle_size(uint64_t *size, const Fp8PickleValue *value) {
    *size = value ? (uint64_t)value->number : 0;
    return value && value->kind == FP8_PICKLE_INTEGER && *size <= FP8_MAX_SIZE;
}
