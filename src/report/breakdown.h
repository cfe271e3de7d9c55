// A report's measured tensors, summed by layer and by kind.
#pragma once

#include "report/report.h"

typedef struct {
    const char *label;
    uint64_t first_layer, last_layer;
    size_t tensors;
    Fp8Stats stats;
    double worst; // relative error of any one tensor
} Fp8Group;

typedef FP8_LIST(Fp8Group *) Fp8Groups;

// A layer is the first number that is a whole part of a tensor's name. Neighbouring layers share a
// group where there would be more than `most`; groups may be empty.
bool fp8_breakdown_by_layer(Fp8Groups *groups, Fp8Arena *arena, const Fp8Report *report,
                            size_t most);

// A kind is a name with * for its numbers. The worst kinds come first.
bool fp8_breakdown_by_kind(Fp8Groups *groups, Fp8Arena *arena, const Fp8Report *report);
