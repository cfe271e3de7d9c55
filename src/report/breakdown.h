// A report's measured tensors, summed by layer and by kind.
#pragma once

#include "report/report.h"

typedef struct {
    const char *label;
    uint64_t first_layer, last_layer;
    size_t tensors;
    Fp8Stats stats;
    double worst; // relative error of any one tensor
    // Of the tensors that have an estimated output error.
    size_t estimated;
    double output_squares, worst_output;
} Fp8Group;

typedef FP8_LIST(Fp8Group *) Fp8Groups;

static inline double fp8_group_output_error(const Fp8Group *group) {
    return group->estimated ? sqrt(group->output_squares / (double)group->estimated) : 0;
}

// A layer is the first number that is a whole part of a tensor's name. A kind is a name with * for
// its numbers.
bool fp8_layer_of(uint64_t *layer, const char *name);
const char *fp8_kind_of(Fp8Arena *arena, const char *name);

// Neighbouring layers share a group where there would be more than `most`; groups may be empty.
bool fp8_breakdown_by_layer(Fp8Groups *groups, Fp8Arena *arena, const Fp8Report *report,
                            size_t most);

// The worst kinds come first.
bool fp8_breakdown_by_kind(Fp8Groups *groups, Fp8Arena *arena, const Fp8Report *report);
