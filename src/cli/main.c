// The command: signals, the terminal and the exit status. The library does the rest.
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/progress.h"
#include "fp8conv/fp8conv.h"

static Fp8Job *_Atomic running;
static atomic_int caught;

static void end_by(int number) {
    signal(number, SIG_DFL);
    raise(number);
}

// The first signal asks for a clean stop; a second Ctrl-C does not wait for it. Only SIGINT is
// counted: a wrapper answers the same Ctrl-C with SIGTERM, which may be handled first.
static void on_signal(int number) {
    static atomic_bool has_had_ctrl_c;
    if (number == SIGINT && atomic_exchange(&has_had_ctrl_c, true))
        end_by(number);
    int none = 0;
    Fp8Job *job = running;
    if (atomic_compare_exchange_strong(&caught, &none, number) && job)
        fp8_job_cancel(job, number);
}

static void handle_signals(void (*handler)(int)) {
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        struct sigaction action;
        // nohup and background jobs ignore some on purpose.
        if (sigaction(numbers[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaction(numbers[i],
                      &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART}, NULL);
    }
}

// Otherwise a file that we open could get the number of a closed stream, and be taken for it.
static void occupy_standard_streams(void) {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            (void)open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}

// Another process may have made the stream non-blocking, and stdio gives up on one that is full.
static bool print(int fd, const char *text) {
    for (size_t left = strlen(text); left;) {
        const ssize_t count = write(fd, text, left);
        if (count >= 0) {
            text += count;
            left -= (size_t)count;
        } else if (errno == EAGAIN) {
            (void)poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            return false;
        }
    }
    return true;
}

// Error feedback's kernels are long and narrow, so more of them must run side by side.
static void widen_gpu_queues(int argc, char **argv) {
    for (int i = 1; i < argc; i++)
        if (strncmp(argv[i], "--calibration", strlen("--calibration")) == 0)
            setenv("CUDA_DEVICE_MAX_CONNECTIONS", "8", 0);
}

int main(int argc, char **argv) {
    occupy_standard_streams();
    widen_gpu_queues(argc, argv);
    fp8_prepare_process();
    Fp8Job *job = fp8_job_create(argc - 1, (const char *const *)argv + 1);
    running = job;
    if (!job) {
        (void)print(STDERR_FILENO, "fp8conv: out of memory\n");
        return FP8_FAILED;
    }
    ProgressBar bar = {0};
    if (isatty(STDERR_FILENO))
        fp8_job_set_progress(job, progress_show, &bar);
    signal(SIGXFSZ, SIG_IGN); // so that the write fails, and says why
    handle_signals(on_signal);
    Fp8Status status = fp8_job_run(job);
    handle_signals(SIG_DFL);

    progress_clear(&bar);
    if (!print(STDOUT_FILENO, fp8_job_result(job))) {
        const int code = errno;
        char line[256];
        snprintf(line, sizeof line, "fp8conv: cannot write to standard output: %s\n",
                 strerror(code));
        if (code != EPIPE)
            (void)print(STDERR_FILENO, line);
        status = FP8_FAILED;
    }
    (void)print(STDERR_FILENO, fp8_job_messages(job));
    if (caught && status != FP8_OK)
        end_by(caught);
    running = NULL;
    fp8_job_free(job);
    return (int)status;
}
