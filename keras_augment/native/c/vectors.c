/* The weighted sum of rows, which does the work of resizing and of blurring. */
#include "vectors.h"

/* Several vectors at a time, since each sum has to wait for its last addition. */
INLINE void add_up_vectors(float *out, size_t at, const Term *terms, int count, int vectors) {
    Vector sums[8];
#pragma GCC unroll 8
    for (int v = 0; v < vectors; v++) {
        sums[v] = ((const Vector *)(terms[0].row + at))[v] * terms[0].weight;
    }
    for (const Term *term = terms + 1; term < terms + count; term++) {
#pragma GCC unroll 8
        for (int v = 0; v < vectors; v++) {
            sums[v] += ((const Vector *)(term->row + at))[v] * term->weight;
        }
    }
#pragma GCC unroll 8
    for (int v = 0; v < vectors; v++) ((Vector *)(out + at))[v] = sums[v];
}

void add_up(float *out, size_t length, const Term *terms, int count) {
    size_t at = 0;
    for (; at + 4 * VECTOR <= length; at += 4 * VECTOR) add_up_vectors(out, at, terms, count, 4);
    for (; at < length; at += VECTOR) add_up_vectors(out, at, terms, count, 1);
}
