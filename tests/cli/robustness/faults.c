// A library for LD_PRELOAD that makes chosen calls go wrong, and records what reaches the disk.
//
// FAULTS holds rules, one a line: CALL AFTER ACTION VALUE PATH. A rule sees the calls of its kind
// whose file's path contains PATH, and acts once they have gone past AFTER: bytes for "read" and
// "write", calls for the rest. faults.py describes the actions. FAULT_LOG names a file that gains
// a line for each rule that acts, and for each sync, link and rename.
#undef _FILE_OFFSET_BITS
#undef _FORTIFY_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

// Only the first use looks the function up; threads that race store the same address.
#define NEXT(name)                          \
    ({                                      \
        static void *_Atomic next;          \
        if (!next)                          \
            next = dlsym(RTLD_NEXT, #name); \
        (__typeof__(&(name)))next;          \
    })

#define UNLIMITED ((size_t)1 << 50)
enum { MAX_RULES = 8 };

typedef struct {
    const char *call, *action, *path;
    long after, value;
    atomic_long seen, acted;
} Rule;

static Rule rules[MAX_RULES];
static int rule_count;
static long log_file = -1;
static _Thread_local bool spared __attribute__((tls_model("initial-exec")));

__attribute__((constructor)) static void read_rules(void) {
    static char text[4096];
    const char *given = getenv("FAULTS");
    const char *log = getenv("FAULT_LOG");
    if (!given || !log)
        return;
    snprintf(text, sizeof text, "%s", given);
    log_file = open(log, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    char *rest = text;
    while (rest && *rest && rule_count < MAX_RULES) {
        Rule *rule = &rules[rule_count++];
        rule->call = strsep(&rest, " ");
        rule->after = strtol(strsep(&rest, " "), NULL, 10);
        rule->action = strsep(&rest, " ");
        rule->value = strtol(strsep(&rest, " "), NULL, 10);
        rule->path = strsep(&rest, "\n");
    }
}

static void record(const char *event, const char *first, const char *second) {
    char line[2 * PATH_MAX + 32];
    const int length = snprintf(line, sizeof line, "%s\t%s\t%s\n", event, first, second);
    syscall(SYS_write, log_file, line, (size_t)length);
}

static const char *path_of(char path[PATH_MAX], int file) {
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    const long length = syscall(SYS_readlinkat, AT_FDCWD, link, path, PATH_MAX - 1);
    path[length > 0 ? length : 0] = '\0';
    return path;
}

// True, with errno set, if the call must fail. May lower `amount`.
static bool act(Rule *rule, const char *path, size_t *amount) {
    const long earlier = rule->acted++;
    if (earlier == 0)
        record("fault", rule->call, path);
    if (strcmp(rule->action, "signal") == 0) {
        // Sent to this thread, so that it has taken effect before the call goes on.
        if (earlier == 0)
            raise((int)rule->value);
        return false;
    }
    if (strcmp(rule->action, "limit") == 0) {
        *amount = *amount < (size_t)rule->value ? *amount : (size_t)rule->value;
        return false;
    }
    errno = (int)rule->value;
    if (strcmp(rule->action, "once") == 0)
        return earlier == 0;
    return strcmp(rule->action, "always") == 0 || earlier % 2 == 0;
}

static bool fails_on_path(const char *call, const char *path, size_t *amount) {
    for (Rule *rule = rules; rule < rules + rule_count; rule++) {
        if (strcmp(rule->call, call) != 0 || !strstr(path, rule->path))
            continue;
        const long seen = atomic_fetch_add(&rule->seen, (long)*amount) + (long)*amount;
        if (seen > rule->after && act(rule, path, amount))
            return true;
    }
    return false;
}

static bool fails(const char *call, int file, size_t *amount) {
    char path[PATH_MAX];
    return rule_count > 0 && !spared &&
           fails_on_path(call, file < 0 ? "" : path_of(path, file), amount);
}

static bool call_fails(const char *call, int file) {
    return fails(call, file, &(size_t){1});
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved.

ssize_t read(int file, void *data, size_t size) {
    return fails("read", file, &size) ? -1 : NEXT(read)(file, data, size);
}

ssize_t pread64(int file, void *data, size_t size, off64_t offset) {
    return fails("read", file, &size) ? -1 : NEXT(pread64)(file, data, size, offset);
}

ssize_t write(int file, const void *data, size_t size) {
    return fails("write", file, &size) ? -1 : NEXT(write)(file, data, size);
}

ssize_t pwrite64(int file, const void *data, size_t size, off64_t offset) {
    return fails("write", file, &size) ? -1 : NEXT(pwrite64)(file, data, size, offset);
}

ssize_t copy_file_range(int from, off64_t *from_offset, int to, off64_t *to_offset, size_t size,
                        unsigned flags) {
    if (fails("read", from, &size) || fails("write", to, &size))
        return -1;
    return NEXT(copy_file_range)(from, from_offset, to, to_offset, size, flags);
}

int fallocate64(int file, int mode, off64_t offset, off64_t size) {
    if (!call_fails("reserve", file))
        return NEXT(fallocate64)(file, mode, offset, size);
    // Failing with no error is a promise of space that is not kept.
    return errno ? -1 : ftruncate64(file, offset + size);
}

void *mmap64(void *address, size_t size, int protection, int flags, int file, off64_t offset) {
    if (call_fails(file < 0 ? "allocate" : "map", file))
        return MAP_FAILED;
    return NEXT(mmap64)(address, size, protection, flags, file, offset);
}

static int sync_with(int (*next)(int), int file) {
    char path[PATH_MAX];
    if (call_fails("sync", file))
        return -1;
    record("sync", path_of(path, file), "");
    return next(file);
}

int fsync(int file) {
    return sync_with(NEXT(fsync), file);
}

int fdatasync(int file) {
    return sync_with(NEXT(fdatasync), file);
}

// ext4 writes a file out once it has been emptied, so that counts as a sync.
int ftruncate64(int file, off64_t size) {
    char path[PATH_MAX];
    if (size == 0)
        record("sync", path_of(path, file), "");
    return NEXT(ftruncate64)(file, size);
}

// Network file systems report a failed write only here. The descriptor is gone either way.
int close(int file) {
    if (rule_count == 0 || (fcntl(file, F_GETFL) & O_ACCMODE) == O_RDONLY)
        return NEXT(close)(file);
    const int failure = call_fails("close", file) ? errno : 0;
    const int result = NEXT(close)(file);
    if (failure)
        errno = failure;
    return failure ? -1 : result;
}

int renameat2(int from_folder, const char *from, int to_folder, const char *to, unsigned flags) {
    char target[PATH_MAX];
    snprintf(target, sizeof target, "%s$", to);
    if ((flags && fails_on_path("flagged-rename", target, &(size_t){1})) ||
        fails_on_path("rename", target, &(size_t){1}))
        return -1;
    const int result = NEXT(renameat2)(from_folder, from, to_folder, to, flags);
    if (result == 0)
        record("rename", from, to);
    return result;
}

int link(const char *from, const char *to) {
    if (fails_on_path("link", to, &(size_t){1}))
        return -1;
    const int result = NEXT(link)(from, to);
    if (result == 0)
        record("link", from, to);
    return result;
}

int rename(const char *from, const char *to) {
    return renameat2(AT_FDCWD, from, AT_FDCWD, to, 0);
}

int statvfs64(const char *path, struct statvfs64 *figures) {
    const int result = NEXT(statvfs64)(path, figures);
    size_t free_bytes = UNLIMITED;
    if (fails_on_path("space", path, &free_bytes))
        return -1;
    if (result == 0 && free_bytes != UNLIMITED)
        figures->f_bavail = figures->f_bfree = free_bytes / figures->f_frsize;
    return result;
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*body)(void *),
                   void *argument) {
    if (call_fails("thread", -1))
        return errno;
    return NEXT(pthread_create)(thread, attributes, body, argument);
}

// A sanitizer calls this in each new thread, and aborts if the allocation inside it fails.
int pthread_getattr_np(pthread_t thread, pthread_attr_t *attributes) {
    spared = true;
    const int result = NEXT(pthread_getattr_np)(thread, attributes);
    spared = false;
    return result;
}

void *malloc(size_t size) {
    return call_fails("allocate", -1) ? NULL : NEXT(malloc)(size);
}

void *calloc(size_t count, size_t size) {
    return call_fails("allocate", -1) ? NULL : NEXT(calloc)(count, size);
}

void *realloc(void *memory, size_t size) {
    return call_fails("allocate", -1) ? NULL : NEXT(realloc)(memory, size);
}

void *aligned_alloc(size_t alignment, size_t size) {
    return call_fails("allocate", -1) ? NULL : NEXT(aligned_alloc)(alignment, size);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
