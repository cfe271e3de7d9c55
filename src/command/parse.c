// Turns arguments into settings, and suggests what a mistyped word may have meant.
#include <ctype.h>

#include "base/checked.h"
#include "command/options.h"

enum { LONGEST_WORD = 32 };

// Edits that turn one word into the other, a swap of neighbours counting as one.
static size_t distance(const char *a, size_t a_length, const char *b, size_t b_length) {
    size_t costs[LONGEST_WORD + 1][LONGEST_WORD + 1] = {{0}};
    a_length = fp8_min(a_length, LONGEST_WORD);
    b_length = fp8_min(b_length, LONGEST_WORD);
    for (size_t i = 0; i <= a_length; i++)
        for (size_t k = 0; k <= b_length; k++) {
            size_t cost = i + k;
            if (i && k)
                cost =
                    fp8_min(fp8_min(costs[i - 1][k], costs[i][k - 1]) + 1,
                            costs[i - 1][k - 1] + (tolower((unsigned char)a[i - 1]) != b[k - 1]));
            if (i > 1 && k > 1 && a[i - 1] == b[k - 2] && a[i - 2] == b[k - 1])
                cost = fp8_min(cost, costs[i - 2][k - 2] + 1);
            costs[i][k] = cost;
        }
    return costs[a_length][b_length];
}

typedef struct {
    const char *typed, *prefix;
    size_t length, least;
    Fp8Label hint; // empty unless something is near
} Suggestion;

static void consider(Suggestion *suggestion, const char *word, size_t length) {
    const bool begins_it =
        suggestion->length > 2 && strncmp(word, suggestion->typed, suggestion->length) == 0;
    const size_t cost =
        begins_it ? 1 : distance(suggestion->typed, suggestion->length, word, length);
    if (cost > 1 + length / 4 || (*suggestion->hint.text && cost >= suggestion->least))
        return;
    suggestion->least = cost;
    suggestion->hint = fp8_label("did you mean %s%.*s? ", suggestion->prefix, (int)length, word);
}

static bool fail_value(const Fp8Option *option, const char *value, Fp8Error *error) {
    if (error->kind == FP8_ERROR_MEMORY)
        return false;
    if (fp8_starts_with(option->expected, "a "))
        return FP8_FAIL_USAGE(error, "--%s takes %s, not '%s'", option->name, option->expected,
                              value);
    Suggestion suggestion = {.typed = value, .prefix = "", .length = strlen(value)};
    for (const char *word = option->expected; *word;) {
        const size_t length = strcspn(word, " ");
        consider(&suggestion, word, length);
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
} Parser;

// `attached` is a value within the same argument, or NULL.
static bool apply(Parser *parser, const Fp8Option *option, const char *attached) {
    Fp8Error *error = parser->arena->error;
    const Fp8Command command = parser->settings->request.command;
    if (!(option->commands & 1U << command))
        return FP8_FAIL_USAGE(error, "%s does not take --%s; see fp8conv %s --help",
                              fp8_commands[command].name, option->name, fp8_commands[command].name);
    if (!option->value && attached)
        return FP8_FAIL_USAGE(error, "--%s takes no value", option->name);
    if (option->value && !attached && parser->next == parser->arguments->count)
        return FP8_FAIL_USAGE(error, "--%s needs a value: %s", option->name, option->expected);
    const char *value = attached        ? attached
                        : option->value ? parser->arguments->items[parser->next++]
                                        : "";
    return option->apply(parser->settings, parser->arena, value) ||
           fail_value(option, value, error);
}

static bool fail_option(const char *argument, Fp8Error *error) {
    const char *name = argument + strspn(argument, "-");
    Suggestion suggestion = {.typed = name, .prefix = "--", .length = strcspn(name, "=")};
    for (const Fp8Option *option = fp8_options; option->name; option++)
        consider(&suggestion, option->name, strlen(option->name));
    consider(&suggestion, "help", strlen("help"));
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
    Suggestion suggestion = {.typed = word, .prefix = "", .length = strlen(word)};
    for (int i = 0; i < FP8_COMMAND_COUNT; i++) {
        *command = (Fp8Command)i;
        if (fp8_equal(word, fp8_commands[i].name))
            return true;
        consider(&suggestion, fp8_commands[i].name, strlen(fp8_commands[i].name));
    }
    return FP8_FAIL_USAGE(error,
                          "unknown command %s; %s%s command comes first, as in fp8conv quantize "
                          "MODEL; see fp8conv --help",
                          word, suggestion.hint.text, *suggestion.hint.text ? "The" : "the");
}

bool fp8_parse_arguments(Fp8Settings *settings, Fp8Intent *intent, Fp8Arena *arena,
                         const Fp8Strings *arguments) {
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
    if (!parse_command(&settings->request.command, first, arena->error))
        return false;
    Parser parser = {settings, arena, arguments, 1};
    for (bool options_ended = false; parser.next < arguments->count;) {
        const char *argument = arguments->items[parser.next++];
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
