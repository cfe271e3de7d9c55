// Python's regular expressions, short of lookarounds, back references, flags and Unicode classes.
#pragma once

#include "base/automaton.h"

// Adds one that matches as re.match does. Clears `*is_read` instead if it is beyond the above,
// broken, or far larger than its text once its repeat counts are spelled out.
bool fp8_regex_add(bool *is_read, Fp8Automaton *automaton, Fp8Arena *arena, const char *regex,
                   void *pattern);
