#include "base/cancel.h"

#include <signal.h>

bool fp8_keep_going(const Fp8Cancel *cancel, Fp8Error *error) {
    if (!cancel || !(cancel->requested || cancel->worker_failed))
        return true;
    const int number = cancel->signal_number;
    const char *cause = number == SIGINT    ? "SIGINT"
                        : number == SIGTERM ? "SIGTERM"
                        : number == SIGHUP  ? "SIGHUP"
                        : number == SIGPIPE ? "a closed pipe"
                        : number            ? "a signal"
                                            : "the caller";
    return FP8_FAIL_AS(error, number == SIGPIPE ? FP8_ERROR_PIPE_CLOSED : FP8_ERROR_INTERRUPTED,
                       "interrupted by %s", cause);
}
