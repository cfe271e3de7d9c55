// Checks that writing a report or a page can harm nothing.
#pragma once

#include "command/settings.h"
#include "report/report.h"

// Whether a path is an input as the user names it, or lies inside it.
bool fp8_lies_on_input(bool *found, Fp8Arena *arena, const char *path, const char *input);

// Refuses a --report or --html that overlaps an input, the calibration or an output, as far as
// their names tell.
bool fp8_report_guard(const char *path, Fp8Arena *arena, const Fp8Settings *settings);

// Refuses one that a link in an opened input leads to. `path` may be NULL.
bool fp8_report_guard_from_links(const char *path, const Fp8Model *input, Fp8Error *error);

// Just before writing it: an output's name may have followed from the input's contents, and a
// failed run may have left inputs unopened. `path` may be NULL.
bool fp8_report_guard_again(const char *path, const Fp8Report *report, const Fp8Strings *inputs,
                            size_t first_unopened);
