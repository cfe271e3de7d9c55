#include "base/host_state.h"

Fp8HostState fp8_host_state_set_aside(void) {
    Fp8HostState state = {.plain = newlocale(LC_ALL_MASK, "C", (locale_t)0)};
    state.locale = uselocale(state.plain);
    (void)fegetenv(&state.modes);
    // This also ends flushing to zero, and traps.
    (void)fesetenv(FE_DFL_ENV);
    return state;
}

void fp8_host_state_restore(const Fp8HostState *state) {
    (void)fesetenv(&state->modes);
    uselocale(state->locale);
    if (state->plain)
        freelocale(state->plain);
}
