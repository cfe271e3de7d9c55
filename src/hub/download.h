// Fetches a range of a repository's file, and makes sure that it is that and nothing else.
#pragma once

#include "io/transport.h"

extern const Fp8Transport fp8_hub_transport; // its files are Fp8HubEntry
