// The part of deciding that looks at markers and activation scales, which are dropped by default.
#pragma once

#include "plan/choices.h"

// They stay where weights are copied with their scales, except beside those that become wide.
bool fp8_decide_companions(Fp8Arena *arena, Fp8Decisions *own, size_t checkpoint);

// Warns of excluded weights that keep their codes but not their input scales.
bool fp8_note_lost_input_scales(Fp8Choices *choices, Fp8Arena *arena);
