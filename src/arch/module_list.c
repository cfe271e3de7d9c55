#include "arch/module_list.h"

#include "base/regex.h"

// Real lists need a few steps for each byte of a name, and a few states for each entry.
enum { MOST_STEPS = 256, MOST_STATES = 4 << 20, LONGEST_ENTRY = 1 << 14 };

static bool add_fragment(Fp8ModuleList *list, Fp8Arena *arena, const char *entry) {
    // Some loaders take these for regular expressions, and search with them.
    list->may_list_all |= strpbrk(entry, "\\$?[") || fp8_starts_with(entry, ".*");
    if (list->may_list_all)
        return true;
    Fp8Automaton *all = &list->fragments;
    Fp8State *start = fp8_automaton_start(all, arena);
    return fp8_automaton_accept(all,
                                strchr(entry, '*')
                                    ? fp8_at_end(all, fp8_after_glob(all, start, entry))
                                    : fp8_after_glob(all, fp8_after_anything(all, start), entry),
                                NULL);
}

static bool accept_part(Fp8Automaton *all, Fp8State *from, const char *part) {
    Fp8State *after = fp8_after_glob(all, from, part);
    return fp8_automaton_accept(all, fp8_at_end(all, after), NULL) &&
           fp8_automaton_accept(all, fp8_after_glob(all, after, "."), NULL);
}

static bool add_sdnq(Fp8ModuleList *list, Fp8Arena *arena, const char *entry) {
    Fp8Automaton *all = &list->patterns;
    Fp8State *start = fp8_automaton_start(all, arena);
    if (*entry == '.')
        return fp8_automaton_accept(all, fp8_after_text(all, start, entry + 1, strlen(entry + 1)),
                                    NULL);
    if (strchr(entry, '*'))
        return fp8_automaton_accept(all, fp8_after_glob(all, start, entry), NULL);
    if (strchr(entry, '.'))
        return start && fp8_names_put(&list->exact, arena, entry, entry);
    return start && (!*entry || (accept_part(all, start, entry) &&
                                 accept_part(all, fp8_after_glob(all, start, "*."), entry)));
}

static bool add_entry(Fp8ModuleList *list, Fp8Arena *arena, const char *entry,
                      Fp8EntrySyntax syntax) {
    const size_t states = list->patterns.states + list->fragments.states;
    // A shared state takes about eight times the memory.
    bool is_read =
        strlen(entry) <= LONGEST_ENTRY && states + 8 * list->patterns.shared.count < MOST_STATES;
    const bool ok =
        !is_read ||
        (syntax == FP8_ENTRIES_SDNQ
             ? add_sdnq(list, arena, entry)
             : (syntax == FP8_ENTRIES_WHOLE || add_fragment(list, arena, entry)) &&
                   (fp8_starts_with(entry, "re:")
                        ? fp8_regex_add(&is_read, &list->patterns, arena, entry + 3, NULL)
                        : fp8_names_put(&list->exact, arena, entry, entry)));
    list->has_unread |= !is_read;
    return ok;
}

bool fp8_module_list_add(Fp8ModuleList *list, Fp8Arena *arena, const cJSON *entries,
                         Fp8EntrySyntax syntax) {
    FP8_JSON_EACH (entry, entries)
        if (!fp8_keep_going(arena->cancel, arena->error) ||
            (cJSON_IsString(entry) && !add_entry(list, arena, entry->valuestring, syntax)))
            return false;
    return true;
}

static bool note_match(void *found, void *pattern __attribute__((unused))) {
    *(bool *)found = true;
    return false;
}

// Patterns that take too long once are not tried again.
static bool matches(Fp8ModuleList *list, Fp8Automaton *automaton, const char *name) {
    bool found = false;
    if (!fp8_automaton_match(automaton, name, MOST_STEPS, note_match, &found)) {
        *automaton = (Fp8Automaton){0};
        list->has_unread = true;
    }
    return found;
}

bool fp8_surely_lists(Fp8ModuleList *list, const char *name) {
    return fp8_names_get(&list->exact, name) || matches(list, &list->patterns, name);
}

bool fp8_may_list(Fp8ModuleList *list, const char *name) {
    return list->may_list_all || fp8_surely_lists(list, name) ||
           matches(list, &list->fragments, name) || list->has_unread;
}
