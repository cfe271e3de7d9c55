// The file is mapped in pages of 2 MiB. Making one writable costs as much as filling it, so each
// stays mapped for the neighbouring chunks until newer ones push it out.
#include "io/mapping.h"

#include <linux/magic.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/checked.h"

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

enum { PAGE_BYTES = 2 << 20, FEWEST_PAGES = 3, MOST_PAGES = 64, WORTH_A_PAGE_BYTES = 32 << 10 };

enum { FAULTS_OF_A_SPLIT_PAGE = 16, SPLIT_PAGES_THAT_TELL = 4 };

enum { MAPPED = 1, WRITTEN = 2 };

struct Fp8Mapping {
    uint8_t *bytes;
    uint64_t size;
    size_t ring_size;
    atomic_size_t next, split_pages;
    atomic_size_t ring[MOST_PAGES]; // the pages that are mapped, counted from 1
    atomic_uchar pages[];
};

// Local file systems that overwrite in place, so that reserved space really is reserved.
static bool is_safe(int fd) {
    struct statfs status;
    return fstatfs(fd, &status) == 0 &&
           (status.f_type == EXT4_SUPER_MAGIC || status.f_type == XFS_SUPER_MAGIC ||
            status.f_type == TMPFS_MAGIC || status.f_type == OVERLAYFS_SUPER_MAGIC);
}

Fp8Mapping *fp8_mapping_open(int fd, uint64_t size, uint64_t resident_bytes) {
    Fp8Mapping *mapping =
        is_safe(fd)
            ? calloc(1, sizeof *mapping + fp8_divide_up(size, PAGE_BYTES) * sizeof(atomic_uchar))
            : NULL;
    void *bytes =
        mapping ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0) : MAP_FAILED;
    if (bytes == MAP_FAILED) {
        free(mapping);
        return NULL;
    }
    (void)madvise(bytes, size, MADV_HUGEPAGE);
    (void)madvise(bytes, size, MADV_RANDOM); // map_ahead does the reading ahead
    mapping->bytes = bytes;
    mapping->size = size;
    mapping->ring_size = fp8_max(FEWEST_PAGES, fp8_min(resident_bytes / PAGE_BYTES, MOST_PAGES));
    return mapping;
}

void fp8_mapping_close(Fp8Mapping *mapping) {
    if (mapping)
        munmap(mapping->bytes, mapping->size);
    free(mapping);
}

static bool advise(const Fp8Mapping *mapping, size_t page, int advice) {
    const uint64_t offset = (uint64_t)page * PAGE_BYTES;
    return madvise(mapping->bytes + offset, fp8_min(PAGE_BYTES, mapping->size - offset), advice) ==
           0;
}

static long faults_of_this_thread(void) {
    struct rusage usage = {0};
    (void)getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_minflt + usage.ru_majflt;
}

// Turns what would be a SIGBUS into a plain refusal. Unless a large page is read first, some
// kernels map it in 512 parts, three times as slowly. On the others that read only costs time.
static bool populate(Fp8Mapping *mapping, size_t page) {
    if (mapping->split_pages >= SPLIT_PAGES_THAT_TELL)
        return advise(mapping, page, MADV_POPULATE_READ) &&
               advise(mapping, page, MADV_POPULATE_WRITE);
    const long faults = faults_of_this_thread();
    const bool ok = advise(mapping, page, MADV_POPULATE_WRITE);
    mapping->split_pages += faults_of_this_thread() - faults > FAULTS_OF_A_SPLIT_PAGE;
    return ok;
}

// Unmapping leaves the data in the page cache, and a thread that is still copying there only faults
// it in again.
static bool map_page(Fp8Mapping *mapping, size_t page) {
    if (!populate(mapping, page))
        return false;
    if (atomic_fetch_or(&mapping->pages[page], MAPPED) & MAPPED)
        return true;
    const size_t oldest =
        atomic_exchange(&mapping->ring[mapping->next++ % mapping->ring_size], page + 1);
    if (oldest) {
        atomic_fetch_and(&mapping->pages[oldest - 1], (unsigned char)~MAPPED);
        (void)advise(mapping, oldest - 1, MADV_DONTNEED);
    }
    return true;
}

// Threads write side by side, and would queue behind the one that clears their page. So whoever
// first writes to a page clears one further on, where nobody is waiting yet. That saves 30%.
static void map_ahead(Fp8Mapping *mapping, size_t page) {
    const size_t ahead = page + mapping->ring_size / 2;
    if (!(atomic_fetch_or(&mapping->pages[page], WRITTEN) & WRITTEN) &&
        (uint64_t)ahead * PAGE_BYTES < mapping->size && !mapping->pages[ahead])
        (void)map_page(mapping, ahead);
}

// The page was cleared a while ago, so ordinary stores would first fetch its zeros from memory,
// which costs 5-10%.
static void copy_past_cache(uint8_t *to, const uint8_t *from, size_t size) {
    size_t done = 0;
#ifdef __SSE2__
    done = fp8_min(size, -(uintptr_t)to % sizeof(__m128i));
    memcpy(to, from, done);
    for (; done + sizeof(__m128i) <= size; done += sizeof(__m128i))
        _mm_stream_si128((__m128i *)(to + done), _mm_loadu_si128((const __m128i *)(from + done)));
    _mm_sfence();
#endif
    memcpy(to + done, from + done, size - done);
}

bool fp8_mapping_write(Fp8Mapping *mapping, Fp8Extent extent) {
    const uint64_t end = extent.offset + extent.size;
    const bool worth_a_page = extent.size >= WORTH_A_PAGE_BYTES;
    for (size_t done = 0, size; done < extent.size; done += size) {
        const uint64_t offset = extent.offset + done;
        const size_t page = offset / PAGE_BYTES;
        if (!(mapping->pages[page] & MAPPED) && !(worth_a_page && map_page(mapping, page)))
            return false;
        size = fp8_min(extent.size - done, PAGE_BYTES - offset % PAGE_BYTES);
        copy_past_cache(mapping->bytes + offset, extent.bytes + done, size);
        // Pushed out meanwhile, it is resident again and nothing else would unmap it.
        if (!(mapping->pages[page] & MAPPED))
            (void)advise(mapping, page, MADV_DONTNEED);
    }
    for (size_t page = extent.offset / PAGE_BYTES;
         worth_a_page && (uint64_t)page * PAGE_BYTES < end; page++)
        map_ahead(mapping, page);
    return true;
}
