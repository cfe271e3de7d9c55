#include "command/spelling.h"

#include <ctype.h>

#include "base/checked.h"
#include "base/names.h"
#include "io/files.h"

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

// Other words for a keyword, which spelling would lead astray: "gpu" is one letter from "cpu".
static const struct {
    const char *keyword, *globs;
} synonyms[] = {
    {"cuda", "gpu* GPU* Gpu* nvidia NVIDIA 0 1 2 3 4 5 6 7"},
};

static bool is_synonym(const char *typed, const char *word, size_t length) {
    bool found = false;
    for (size_t i = 0; i < FP8_COUNT(synonyms); i++)
        found |= strlen(synonyms[i].keyword) == length &&
                 fp8_starts_with(word, synonyms[i].keyword) &&
                 fp8_matches_any(typed, synonyms[i].globs);
    return found;
}

void fp8_suggestion_consider(Fp8Suggestion *suggestion, const char *word, size_t length) {
    const bool begins_it =
        suggestion->length > 2 && strncmp(word, suggestion->typed, suggestion->length) == 0;
    const size_t cost = is_synonym(suggestion->typed, word, length) ? 0
                        : begins_it                                 ? 1
                                    : distance(suggestion->typed, suggestion->length, word, length);
    if (cost > 1 + length / 4 || (*suggestion->hint.text && cost >= suggestion->least))
        return;
    suggestion->least = cost;
    suggestion->hint = fp8_label("did you mean %s%.*s? ", suggestion->prefix, (int)length, word);
}

static const struct {
    const char *globs, *what, *plain;
} lookalikes[] = {
    {"\u2010* \u2011* \u2012* \u2013* \u2014* \u2015* \u2212* \uFE63* \uFF0D* -\u2013* -\u2014*",
     "a typographic dash", "- or --"},
    {"\u2018* \u2019* \u201A* \u201C* \u201D* \u201E* \u00AB* \uFF02*", "a typographic quote",
     "' or \""},
    {"\u00A0* \u202F* \u200B* \u3000* *\u00A0-* *\u202F-* *\u3000-* *\u00A0 *\u200B",
     "a space that the shell does not split at", "a plain space"},
};

bool fp8_check_pasted(const char *word, Fp8Error *error) {
    for (size_t i = 0; i < FP8_COUNT(lookalikes); i++)
        if (fp8_matches_any(word, lookalikes[i].globs) && !fp8_path_exists(word))
            return FP8_FAIL_USAGE(error, "%s holds %s, as pasted text may; type %s in its place",
                                  word, lookalikes[i].what, lookalikes[i].plain);
    return true;
}
