#include "io/loan.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

// The handler may use this, since a thread has done so before any fault that concerns it.
static _Thread_local struct {
    uint8_t *volatile pages;
    volatile size_t bytes;
    volatile sig_atomic_t is_spoiled;
    bool is_refused;
    long disk_reads;
} loan;

static void on_bus_error(int number, siginfo_t *info, void *context) {
    (void)context;
    if (info->si_code > 0 && (uintptr_t)info->si_addr - (uintptr_t)loan.pages < loan.bytes &&
        mmap(loan.pages, loan.bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) !=
            MAP_FAILED) {
        loan.is_spoiled = true;
        return;
    }
    signal(number, SIG_DFL);
    raise(number);
}

void fp8_loan_prepare_process(void) {
    struct sigaction action;
    if (sigaction(SIGBUS, NULL, &action) == 0 && action.sa_handler == SIG_DFL)
        sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO},
                  NULL);
}

bool fp8_loan_is_guarded(void) {
    struct sigaction action;
    sigset_t blocked;
    return sigaction(SIGBUS, NULL, &action) == 0 && action.sa_sigaction == on_bus_error &&
           pthread_sigmask(SIG_BLOCK, NULL, &blocked) == 0 && !sigismember(&blocked, SIGBUS);
}

// While the kernel reads ahead, a page that is awaited makes no major fault.
static long disk_reads(void) {
    struct rusage usage = {0};
    (void)getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_majflt + usage.ru_inblock;
}

const uint8_t *fp8_loan_take(int fd, uint64_t offset, size_t size) {
    if (loan.is_refused || loan.bytes || !fp8_loan_is_guarded())
        return NULL;
    const size_t lead = offset % (uint64_t)sysconf(_SC_PAGESIZE);
    loan.disk_reads = disk_reads();
    uint8_t *pages =
        mmap(NULL, lead + size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, fd, (off_t)(offset - lead));
    if (pages == MAP_FAILED)
        return NULL;
    loan.pages = pages;
    loan.bytes = lead + size;
    return pages + lead;
}

bool fp8_loan_end(void) {
    if (!loan.bytes)
        return true;
    munmap(loan.pages, loan.bytes);
    loan.bytes = 0;
    // What is not cached comes faster by plain reads.
    loan.is_refused = loan.is_spoiled || disk_reads() > loan.disk_reads;
    return !loan.is_spoiled;
}
