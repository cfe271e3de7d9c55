// The calling thread's locale and floating-point modes, which must not show in any result.
#pragma once

#include <fenv.h>
#include <locale.h>

typedef struct {
    locale_t plain, locale;
    fenv_t modes;
} Fp8HostState;

// Switches to the defaults, which threads that start from here inherit.
Fp8HostState fp8_host_state_set_aside(void);
void fp8_host_state_restore(const Fp8HostState *state);
