// Turns arguments into settings.
#include "command/options.h"
#include "command/spelling.h"

static bool fail_value(const Fp8Option *option, const char *value, Fp8Error *error) {
    if (*error->message) // the option has said why
        return false;
    if (fp8_starts_with(option->expected, "a "))
        return FP8_FAIL_USAGE(error, "--%s takes %s, not '%s'", option->name, option->expected,
                              value);
    Fp8Suggestion suggestion = {.typed = value, .prefix = "", .length = strlen(value)};
    for (const char *word = option->expected; *word;) {
        const size_t length = strcspn(word, " ");
        fp8_suggestion_consider(&suggestion, word, length);
        word += length + (word[length] != '\0');
    }
    return FP8_FAIL_USAGE(error, "--%s '%s' is unknown; %s%s takes: %s", option->name, value,
                          suggestion.hint.text, *suggestion.hint.text ? "It" : "it",
                          option->expected);
}

typedef struct {
    Fp8Settings *settings;
    Fp8Arena *arena;
    const Fp8Strings *arguments;
    size_t next;
    bool on_arrays;
    Fp8Names values;   // the latest of each option, by its name
    Fp8Names patterns; // the option, --include or --exclude, that last gave each
} Parser;

// By what they set, so that "fp8" is "e4m3" and "1G" is "1024M". Both values are valid.
static bool mean_the_same(const Fp8Option *option, Fp8Arena *arena, const char *a, const char *b) {
    union {
        Fp8Settings settings;
        unsigned char bytes[sizeof(Fp8Settings)];
    } results[2];
    memset(results, 0, sizeof results);
    return fp8_equal(a, b) || (option->apply(&results[0].settings, arena, a) &&
                               option->apply(&results[1].settings, arena, b) &&
                               memcmp(results[0].bytes, results[1].bytes, sizeof *results) == 0);
}

static bool note_override(Parser *parser, const Fp8Option *option, const char *value) {
    Fp8Arena *arena = parser->arena;
    Fp8Findings *warnings = &parser->settings->warnings;
    if (fp8_matches_any(option->name, "include exclude")) {
        const Fp8Option *other = fp8_names_get(&parser->patterns, value);
        return fp8_names_put(&parser->patterns, arena, value, option) &&
               (!other || other == option ||
                fp8_findings_add(warnings, arena, FP8_NOTE, NULL, NULL,
                                 "--%s %s overrides --%s %s, since the last match wins",
                                 option->name, value, other->name, value));
    }
    if (fp8_matches_any(option->name, FP8_REPEATABLE_OPTIONS))
        return true;
    const char *earlier = fp8_names_get(&parser->values, option->name);
    return fp8_names_put(&parser->values, arena, option->name, value) &&
           (!earlier || mean_the_same(option, arena, earlier, value) ||
            fp8_findings_add(warnings, arena, FP8_NOTE, NULL, NULL,
                             "--%s %s overrides --%s %s, since one value holds for the whole run",
                             option->name, value, option->name, earlier));
}

static bool check_array_option(const Fp8Option *option, Fp8Command command, Fp8Error *error) {
    const char *taken = command == FP8_QUANTIZE ? FP8_ARRAY_OPTIONS " " FP8_ARRAY_ROUNDING_OPTIONS
                                                : FP8_ARRAY_OPTIONS;
    return fp8_matches_any(option->name, taken) ||
           FP8_FAIL_USAGE(error, "on arrays, %s does not take --%s; it takes: %s",
                          fp8_commands[command].name, option->name, taken);
}

// `attached` is a value within the same argument, or NULL.
static bool apply(Parser *parser, const Fp8Option *option, const char *attached) {
    Fp8Error *error = parser->arena->error;
    const Fp8Command command = parser->settings->request.command;
    if (parser->on_arrays && !check_array_option(option, command, error))
        return false;
    if (!parser->on_arrays && !(option->commands & 1U << command))
        return FP8_FAIL_USAGE(error, "%s does not take --%s; see fp8conv %s --help",
                              fp8_commands[command].name, option->name, fp8_commands[command].name);
    if (!option->value && attached)
        return FP8_FAIL_USAGE(error, "--%s takes no value", option->name);
    if (option->value && !attached && parser->next == parser->arguments->count)
        return FP8_FAIL_USAGE(error, "--%s needs a value: %s", option->name, option->expected);
    const char *value = attached        ? attached
                        : option->value ? parser->arguments->items[parser->next++]
                                        : "";
    return fp8_check_pasted(value, error) &&
           (option->apply(parser->settings, parser->arena, value) ||
            fail_value(option, value, error)) &&
           note_override(parser, option, value);
}

static bool fail_option(const char *argument, Fp8Error *error) {
    const char *name = argument + strspn(argument, "-");
    Fp8Suggestion suggestion = {.typed = name, .prefix = "--", .length = strcspn(name, "=")};
    for (const Fp8Option *option = fp8_options; option->name; option++)
        fp8_suggestion_consider(&suggestion, option->name, strlen(option->name));
    fp8_suggestion_consider(&suggestion, "help", strlen("help"));
    return FP8_FAIL_USAGE(error, "unknown option %s; %s%s fp8conv --help", argument,
                          suggestion.hint.text, *suggestion.hint.text ? "See" : "see");
}

static bool parse_long(Parser *parser, const char *argument) {
    const char *name = argument + 2;
    const size_t length = strcspn(name, "=");
    for (const Fp8Option *option = fp8_options; option->name; option++)
        if (strlen(option->name) == length && fp8_starts_with(name, option->name))
            return apply(parser, option, name[length] ? name + length + 1 : NULL);
    return fail_option(argument, parser->arena->error);
}

static bool parse_letters(Parser *parser, const char *argument) {
    for (const char *letter = argument + 1; *letter; letter++) {
        const Fp8Option *option = fp8_options;
        while (option->name && option->letter != *letter)
            option++;
        // "-format" and "-only" are missing a dash, not runs of letters.
        bool spells_option = false;
        for (const Fp8Option *other = fp8_options; other->name; other++)
            spells_option |= fp8_equal(argument + 1, other->name);
        if (!option->name || spells_option)
            return fail_option(argument, parser->arena->error);
        if (option->value)
            return apply(parser, option, letter[1] ? letter + 1 : NULL);
        if (!apply(parser, option, NULL))
            return false;
    }
    return true;
}

static bool parse_command(Fp8Command *command, const char *word, Fp8Error *error) {
    Fp8Suggestion suggestion = {.typed = word, .prefix = "", .length = strlen(word)};
    for (int i = 0; i < FP8_COMMAND_COUNT; i++) {
        *command = (Fp8Command)i;
        if (fp8_equal(word, fp8_commands[i].name))
            return true;
        fp8_suggestion_consider(&suggestion, fp8_commands[i].name, strlen(fp8_commands[i].name));
    }
    return FP8_FAIL_USAGE(error,
                          "unknown command %s; %s%s command comes first, as in fp8conv quantize "
                          "MODEL; see fp8conv --help",
                          word, suggestion.hint.text, *suggestion.hint.text ? "The" : "the");
}

static bool parse(Fp8Settings *settings, Fp8Intent *intent, Fp8Arena *arena,
                  const Fp8Strings *arguments, bool on_arrays) {
    *settings = (Fp8Settings){0};
    if (!arguments->count)
        return FP8_FAIL_USAGE(
            arena->error, "a command is needed, as in fp8conv quantize MODEL; see fp8conv --help");
    const char *first = arguments->items[0];
    *intent = fp8_matches_any(first, "--help -h help") ? FP8_SHOW_HELP
              : fp8_equal(first, "--version")          ? FP8_SHOW_VERSION
                                                       : FP8_RUN_COMMAND;
    if (*intent == FP8_SHOW_HELP && arguments->count > 1) {
        *intent = FP8_SHOW_COMMAND_HELP;
        return parse_command(&settings->request.command, arguments->items[1], arena->error);
    }
    if (*intent != FP8_RUN_COMMAND)
        return true;
    if (!fp8_check_pasted(first, arena->error) ||
        !parse_command(&settings->request.command, first, arena->error))
        return false;
    Parser parser = {.settings = settings,
                     .arena = arena,
                     .arguments = arguments,
                     .next = 1,
                     .on_arrays = on_arrays};
    for (bool options_ended = false; parser.next < arguments->count;) {
        const char *argument = arguments->items[parser.next++];
        if (!options_ended && !fp8_check_pasted(argument, arena->error))
            return false;
        if (options_ended || argument[0] != '-' || !argument[1]) {
            if (!FP8_APPEND(arena, settings->inputs, argument))
                return false;
        } else if (fp8_equal(argument, "--")) {
            options_ended = true;
        } else if (fp8_matches_any(argument, "--help -h --version")) {
            *intent = fp8_equal(argument, "--version") ? FP8_SHOW_VERSION : FP8_SHOW_COMMAND_HELP;
            return true;
        } else if (!(argument[1] == '-' ? parse_long(&parser, argument)
                                        : parse_letters(&parser, argument))) {
            return false;
        }
    }
    return true;
}

bool fp8_parse_arguments(Fp8Settings *settings, Fp8Intent *intent, Fp8Arena *arena,
                         const Fp8Strings *arguments) {
    return parse(settings, intent, arena, arguments, false);
}

bool fp8_parse_array_arguments(Fp8Settings *settings, Fp8Intent *intent, Fp8Arena *arena,
                               const Fp8Strings *arguments) {
    if (!parse(settings, intent, arena, arguments, true))
        return false;
    Fp8Request *request = &settings->request;
    if (*intent != FP8_RUN_COMMAND || request->command > FP8_DEQUANTIZE || settings->inputs.count)
        return FP8_FAIL_USAGE(
            arena->error, "a job on arrays is quantize or dequantize, with options and no files");
    if (request->command == FP8_DEQUANTIZE && !request->has_format)
        return FP8_FAIL_USAGE(arena->error, "arrays do not record their format; give --format");
    return FP8_APPEND(arena, settings->inputs, "array");
}
