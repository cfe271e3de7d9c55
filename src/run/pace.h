// Times this machine's CPU, since one can be over twice as fast as another.
#ifndef FP8_RUN_PACE_H
#define FP8_RUN_PACE_H

#include "backend/cpu.h"

// What an element of plain quantizing takes each thread while all are busy. It takes 4 ms to tell.
// Infinite if it could not be told.
double fp8_pace_seconds_per_element(const Fp8Cpu *cpu, unsigned threads);

#endif
