// Lends a thread bytes of a file where they lie in the page cache, which saves copying them.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Reading a mapped file that has shrunk, or whose disk fails, raises SIGBUS. Nothing is lent until
// this has installed a handler, which it does unless the process has its own.
void fp8_loan_prepare_process(void);
bool fp8_loan_is_guarded(void); // whether that handler would catch this thread's faults

// NULL if the bytes must be read instead. A thread has at most one loan.
const uint8_t *fp8_loan_take(int fd, uint64_t offset, size_t size);

// Ends the thread's loan, if any. False if its bytes turned into zeros, because the file could not
// be read. The thread then gets no more.
bool fp8_loan_end(void);
