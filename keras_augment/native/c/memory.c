/* Hands out large blocks of memory, and keeps a few that come back for the next caller.
 *
 * malloc returns such blocks to the system, which then has to clear each page again on first use.
 * For a batch of floats that takes longer than augmenting it. There is no lock here, so a process
 * may fork at any moment.
 */
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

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
    free(atomic_exchange(&pool->kept[pool->evictions++ % pool->slots], block));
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
    void *memory;
    if (bytes > SIZE_MAX / 2 || posix_memalign(&memory, alignment, sizeof(Block) + bytes)) {
        return NULL;
    }
#ifdef MADV_HUGEPAGE
    if (alignment == HUGE_PAGE) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
    Block *block = memory;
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
        free(block);
    }
}
