#include "base/system.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/names.h"

// What follows `prefix` on the first line of a file that starts with it; empty if none does.
static void read_line(char *rest, size_t size, const char *path, const char *prefix) {
    *rest = '\0';
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    for (char line[1024]; !*rest && fgets(line, sizeof line, file);)
        if (fp8_starts_with(line, prefix))
            snprintf(rest, size, "%.*s", (int)(strcspn(line, "\n") - strlen(prefix)),
                     line + strlen(prefix));
    fclose(file);
}

// The file's number, over its second one if it has two; 0 for "max", -1 and a missing file.
static double read_limit(const char *group, const char *name) {
    char path[1200];
    char line[64];
    snprintf(path, sizeof path, "/sys/fs/cgroup%s/%s", group, name);
    read_line(line, sizeof line, path, "");
    char *rest;
    const double value = strtod(line, &rest);
    const double divisor = strtod(rest, NULL);
    return value <= 0 ? 0 : divisor > 0 ? value / divisor : value;
}

static double tighter(double limit, double other) {
    return other > 0 && other < limit ? other : limit;
}

static double limit_by_groups(double limit, const char *name) {
    char group[1024];
    read_line(group, sizeof group, "/proc/self/cgroup", "0::");
    for (;;) {
        limit = tighter(limit, read_limit(group, name));
        char *slash = strrchr(group, '/');
        if (!slash)
            return limit;
        *slash = '\0';
    }
}

unsigned fp8_usable_cores(void) {
    cpu_set_t set;
    double cores = sched_getaffinity(0, sizeof set, &set) == 0
                       ? CPU_COUNT(&set)
                       : (double)sysconf(_SC_NPROCESSORS_ONLN);
    const double version1_period = read_limit("/cpu", "cpu.cfs_period_us");
    if (version1_period > 0)
        cores = tighter(cores, read_limit("/cpu", "cpu.cfs_quota_us") / version1_period);
    return (unsigned)fp8_max(1, (uint64_t)(limit_by_groups(cores, "cpu.max") + 0.99));
}

uint64_t fp8_usable_memory(void) {
    const double installed = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    const double version1 = read_limit("/memory", "memory.limit_in_bytes");
    return (uint64_t)limit_by_groups(tighter(installed, version1), "memory.max");
}

// getrusage would also count what the parent held when it forked.
uint64_t fp8_peak_resident_bytes(void) {
    char kibibytes[64];
    read_line(kibibytes, sizeof kibibytes, "/proc/self/status", "VmHWM:");
    return strtoull(kibibytes, NULL, 10) << 10;
}

double fp8_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
