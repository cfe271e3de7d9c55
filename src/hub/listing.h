// Asks the Hub which commit a revision is, and what files that has.
#pragma once

#include "hub/repository.h"

// `*is_unavailable` tells that it failed before the Hub had said anything of the repository.
bool fp8_listing_fetch(Fp8Repository *repository, bool *is_unavailable, Fp8Arena *arena,
                       const Fp8Cancel *cancel);
