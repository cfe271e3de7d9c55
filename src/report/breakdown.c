#include "report/breakdown.h"

#include <stdlib.h>

#include "base/checked.h"
#include "report/calibration.h"

static void add_row(Fp8Group *group, const Fp8Row *row) {
    group->tensors++;
    group->estimated += fp8_row_has_output_error(row);
    group->output_squares += pow(fp8_row_output_error(row), 2);
    group->worst_output = fmax(group->worst_output, fp8_row_output_error(row));
    group->worst = fmax(group->worst, fp8_relative_error(&row->stats));
    fp8_stats_merge(&group->stats, &row->stats);
}

// Moves the cursor to the end of a part of a name, and tells whether that part is a number.
static bool read_part(uint64_t *number, const char **cursor) {
    const char *end = strchrnul(*cursor, '.');
    const bool is_number =
        fp8_parse_count(number, cursor) && *cursor == end && *number < FP8_MAX_SIZE;
    *cursor = end;
    return is_number;
}

bool fp8_layer_of(uint64_t *layer, const char *name) {
    for (const char *cursor = name; *cursor; cursor += *cursor == '.')
        if (read_part(layer, &cursor))
            return true;
    return false;
}

static bool layer_of(uint64_t *layer, const Fp8Row *row) {
    return row->measured && fp8_layer_of(layer, row->name);
}

bool fp8_breakdown_by_layer(Fp8Groups *groups, Fp8Arena *arena, const Fp8Report *report,
                            size_t most) {
    uint64_t first = UINT64_MAX;
    uint64_t last = 0;
    uint64_t layer;
    for (size_t i = 0; i < report->rows.count; i++)
        if (layer_of(&layer, report->rows.items[i])) {
            first = fp8_min(first, layer);
            last = fp8_max(last, layer);
        }
    if (first > last)
        return true;
    const uint64_t span = fp8_divide_up(last - first + 1, most);
    for (layer = first; layer <= last; layer += span) {
        Fp8Group *group = FP8_NEW(arena, Fp8Group, 1);
        if (!group || !FP8_APPEND(arena, *groups, group))
            return false;
        *group = (Fp8Group){.first_layer = layer, .last_layer = fp8_min(layer + span - 1, last)};
    }
    for (size_t i = 0; i < report->rows.count; i++)
        if (layer_of(&layer, report->rows.items[i]))
            add_row(groups->items[(layer - first) / span], report->rows.items[i]);
    return true;
}

static int worst_first(const void *a, const void *b) {
    const Fp8Group *x = *(Fp8Group *const *)a;
    const Fp8Group *y = *(Fp8Group *const *)b;
    const double errors[] = {fp8_relative_error(&x->stats), fp8_relative_error(&y->stats)};
    return errors[0] != errors[1] ? (errors[0] > errors[1] ? -1 : 1) : strcmp(x->label, y->label);
}

const char *fp8_kind_of(Fp8Arena *arena, const char *name) {
    char *kind = fp8_arena_copy(arena, name, fp8_module_length(name));
    char *to = kind;
    for (const char *cursor = kind; cursor && *cursor;) {
        const char *part = cursor;
        uint64_t number;
        if (read_part(&number, &cursor))
            *to++ = '*';
        else
            to = (char *)memmove(to, part, (size_t)(cursor - part)) + (cursor - part);
        if (*cursor)
            *to++ = *cursor++;
    }
    if (to)
        *to = '\0';
    return kind;
}

bool fp8_breakdown_by_kind(Fp8Groups *groups, Fp8Arena *arena, const Fp8Report *report) {
    Fp8Names by_label = {0};
    for (size_t i = 0; i < report->rows.count; i++) {
        const Fp8Row *row = report->rows.items[i];
        if (!row->measured)
            continue;
        const char *label = fp8_kind_of(arena, row->name);
        Fp8Group *group = label ? fp8_names_get(&by_label, label) : NULL;
        if (!group &&
            !(label && (group = FP8_NEW(arena, Fp8Group, 1)) &&
              fp8_names_put(&by_label, arena, label, group) && FP8_APPEND(arena, *groups, group)))
            return false;
        group->label = label;
        add_row(group, row);
    }
    if (groups->count)
        qsort(groups->items, groups->count, sizeof(Fp8Group *), worst_first);
    return true;
}
