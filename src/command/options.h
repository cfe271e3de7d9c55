// The commands and options, as tables that the parser and the help both read.
#pragma once

#include "command/settings.h"

typedef struct {
    const char *name, *operands, *summary;
} Fp8CommandRow;

enum { FP8_COMMAND_COUNT = FP8_COMPARE + 1 };

extern const Fp8CommandRow fp8_commands[FP8_COMMAND_COUNT]; // by Fp8Command

typedef struct {
    const char *name;
    char letter;       // 0 if there is none
    const char *value; // its name in the help; NULL for a flag
    unsigned commands; // a bit for each Fp8Command that takes it
    // False for a value that is not one of `expected`; the arena's error tells if memory ran out.
    bool (*apply)(Fp8Settings *settings, Fp8Arena *arena, const char *value);
    const char *expected; // keywords are separated by spaces; anything else starts with "a "
    const char *help;
} Fp8Option;

extern const Fp8Option fp8_options[]; // ends with a row without a name

// Each use of these adds to the earlier ones. Of any other option the last value holds.
#define FP8_REPEATABLE_OPTIONS "for include exclude only select recipe lora"

// What a job on arrays takes, whichever its direction; and what it takes besides to quantize.
#define FP8_ARRAY_OPTIONS "format scale device threads memory"
#define FP8_ARRAY_ROUNDING_OPTIONS "scale-type search round seed nonfinite"

typedef enum { FP8_RUN_COMMAND, FP8_SHOW_HELP, FP8_SHOW_COMMAND_HELP, FP8_SHOW_VERSION } Fp8Intent;

// The settings point into `arguments`.
bool fp8_parse_arguments(Fp8Settings *settings, Fp8Intent *intent, Fp8Arena *arena,
                         const Fp8Strings *arguments);

// Likewise for a job on arrays, which has options of its own and no paths.
bool fp8_parse_array_arguments(Fp8Settings *settings, Fp8Intent *intent, Fp8Arena *arena,
                               const Fp8Strings *arguments);

// Checks options against one another, and completes the recipe.
bool fp8_validate_options(Fp8Settings *settings, Fp8Arena *arena);

// For every command if `command` is NULL.
void fp8_write_help(Fp8Text *text, const Fp8Command *command);
