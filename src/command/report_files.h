// Where the JSON report and the HTML page go.
#pragma once

#include "command/invocation.h"

// Before any work: refuses a --report or --html that would damage something, or cannot be written.
bool fp8_report_files_check(const Fp8Invocation *invocation);

// What is meant for standard output is added to `result`.
bool fp8_report_files_write(Fp8Text *result, const Fp8Invocation *invocation);
