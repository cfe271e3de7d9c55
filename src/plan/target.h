// Finds the layout, the blocks and the form of experts that a set of engines loads.
#pragma once

#include "plan/verdicts.h"

typedef struct {
    Fp8Target target; // it has no layout if nothing was found
    bool is_tested;   // in each of the engines
    bool quantizes_experts;
    Fp8Label options; // the command line's part that gives it
} Fp8Proposal;

// Within what the request has fixed. Fails only if memory ran out.
bool fp8_propose(Fp8Proposal *proposal, const Fp8Planning *planning, const Fp8Descriptions *layers,
                 Fp8Engines engines);

// Likewise, and else with any other recipe, the nearest in size first.
bool fp8_propose_any(Fp8Proposal *proposal, const Fp8Planning *planning,
                     const Fp8Descriptions *layers, Fp8Engines engines);

// The one to decide for. With --for, it fails where those engines would not load what was asked.
bool fp8_choose_target(Fp8Target *target, const Fp8Planning *planning,
                       const Fp8Descriptions *layers);

// Likewise for one that has changed since.
bool fp8_check_target(Fp8Target *target, const Fp8Planning *planning,
                      const Fp8Descriptions *layers);
