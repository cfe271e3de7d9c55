// Tells remote inputs which bytes the tasks will read, in what order, and when each is done with.
// Local inputs are not concerned.
#pragma once

#include "plan/results.h"

// Empty when zeroed.
typedef struct {
    Fp8Tasks tasks;
    uint64_t *elements_left; // by the task's index; NULL if no input is remote
} Fp8Forecast;

// Starts the fetching for the outputs that are yet to do, one after the other.
bool fp8_forecast_start(Fp8Forecast *forecast, Fp8Arena *arena, const Fp8Plan *plan,
                        const Fp8Results *results, bool skips_copies);

// One thread at a time may call these.
void fp8_forecast_advance(Fp8Forecast *forecast, const Fp8Task *task, uint64_t elements);
void fp8_forecast_end(Fp8Forecast *forecast); // withdraws what was not done
