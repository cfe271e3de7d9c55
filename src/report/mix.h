// Which weights get which recipe, where they differ.
#pragma once

#include "report/report.h"

bool fp8_report_add_mix(Fp8Report *report, Fp8InputReport *entry, const Fp8Plan *plan,
                        const Fp8Request *request);

// A line for each kind of layer, with the layers that get each recipe.
void fp8_display_mix(Fp8Text *text, const Fp8Report *report);

// A line for each input on the size of its weight files, if there is a --target-size.
void fp8_display_target_size(Fp8Text *text, const Fp8Report *report);
