/* Hands out large blocks of memory, and keeps a few that come back for the next caller.
 *
 * malloc returns such blocks to the system, which then has to clear each page again on first use.
 * For a batch of floats that takes longer than augmenting it. There is no lock here, so a process
 * may fork at any moment.
 */
#include <stdatomic.h>
#include <stdlib.h>
#ifdef _WIN32
#include <malloc.h>
#else
#include <sys/mman.h>
#endif

#include "kernel.h"

enum {
    ALIGNMENT = 64,
    SMALLEST_KEPT = 1 << 18, /* malloc reuses smaller blocks by itself */
    SMALLEST_BATCH = 1 << 23,
    LARGEST_KEPT = 1 << 28,
    HUGE_PAGE = 1 << 21,
};

typedef struct {
    size_t bytes;
    _Alignas(ALIGNMENT) char data[];
} Block;

typedef struct {
    unsigned slots;
    atomic_uint evictions;
    _Atomic(Block *) kept[32];
} Pool;

#ifdef _WIN32 /* which frees aligned memory with a function of its own */
static void *aligned(size_t bytes, size_t alignment) { return _aligned_malloc(bytes, alignment); }

static void release(Block *block) { _aligned_free(block); }
#else
static void *aligned(size_t bytes, size_t alignment) {
    void *memory;
    return posix_memalign(&memory, alignment, bytes) ? NULL : memory;
}

static void release(Block *block) { free(block); }
#endif

/* Apart, so that the many blocks for single images do not push out the few for whole batches. */
static Pool *pool_for(size_t bytes) {
    static Pool small = {.slots = 32}, large = {.slots = 8};
    return bytes < SMALLEST_BATCH ? &small : &large;
}

static void keep(Block *block) {
    Pool *pool = pool_for(block->bytes);
    for (unsigned slot = 0; slot < pool->slots; slot++) {
        Block *empty = NULL;
        if (atomic_compare_exchange_strong(&pool->kept[slot], &empty, block)) return;
    }
    release(atomic_exchange(&pool->kept[pool->evictions++ % pool->slots], block));
}

static Block *find(size_t bytes) {
    Pool *pool = pool_for(bytes);
    for (unsigned slot = 0; slot < pool->slots; slot++) {
        Block *block = atomic_exchange(&pool->kept[slot], NULL);
        if (block && block->bytes >= bytes && block->bytes / 2 < bytes) return block;
        /* Another thread may have filled the slot meanwhile. */
        if (block && (block = atomic_exchange(&pool->kept[slot], block))) keep(block);
    }
    return NULL;
}

static Block *allocate(size_t bytes) {
    size_t alignment = bytes >= HUGE_PAGE ? HUGE_PAGE : ALIGNMENT;
    Block *block = bytes > SIZE_MAX / 2 ? NULL : aligned(sizeof(Block) + bytes, alignment);
    if (!block) return NULL;
#ifdef MADV_HUGEPAGE
    if (alignment == HUGE_PAGE) madvise(block, bytes, MADV_HUGEPAGE);
#endif
    block->bytes = bytes;
    return block;
}

void *ka_take(size_t bytes) {
    Block *block = bytes >= SMALLEST_KEPT ? find(bytes) : NULL;
    if (!block) block = allocate(bytes);
    return block ? block->data : NULL;
}

void ka_give_back(void *data) {
    if (!data) return;
    Block *block = (Block *)((char *)data - offsetof(Block, data));
    if (block->bytes >= SMALLEST_KEPT && block->bytes <= LARGEST_KEPT) {
        keep(block);
    } else {
        release(block);
    }
}
