/* Vectors of eight floats, for the few loops that a compiler cannot vectorize by itself. */
#pragma once

#include "pixels.h"

enum { VECTOR = 8 };

typedef float Vector __attribute__((vector_size(32), aligned(1), may_alias));
typedef int32_t Integers __attribute__((vector_size(32), aligned(1), may_alias));
typedef float Quad __attribute__((vector_size(16), aligned(1), may_alias)); /* half a vector */
typedef uint8_t Bytes __attribute__((vector_size(32), aligned(1), may_alias));
typedef uint8_t Sixteen __attribute__((vector_size(16), aligned(1), may_alias));

#if __has_builtin(__builtin_shufflevector)
#define SHUFFLED __builtin_shufflevector
#define JOINED(low, high) SHUFFLED(low, high, 0, 1, 2, 3, 4, 5, 6, 7)
#define HALF(v, i) SHUFFLED(v, v, i, i + 1, i + 2, i + 3)
#else /* gcc before version 12 */
#define SHUFFLED(a, b, ...) __builtin_shuffle(a, b, (__typeof__((a) == (b))){__VA_ARGS__})
#define JOINED(l, h)                                                                               \
    (Vector) { (l)[0], (l)[1], (l)[2], (l)[3], (h)[0], (h)[1], (h)[2], (h)[3] }
#define HALF(v, i)                                                                                 \
    (Quad) { (v)[i], (v)[i + 1], (v)[i + 2], (v)[i + 3] }
#endif

INLINE void read_halves(Vector *both, const void *low, const void *high) {
    *both = JOINED(*(const Quad *)low, *(const Quad *)high);
}

INLINE void write_halves(void *low, void *high, const Vector *both) {
    *(Quad *)low = HALF(*both, 0);
    *(Quad *)high = HALF(*both, 4);
}

/* Two lanes of `a` and then two of `b`, in each half. Processors do that in one step. */
#define PAIRS(a, i, j, b, k, l) SHUFFLED(a, b, i, j, 8 + k, 8 + l, 4 + i, 4 + j, 12 + k, 12 + l)

/* Transposes the four low halves among themselves, and likewise the four high ones. */
INLINE void transpose_halves(Vector v[4]) {
    Vector low01 = SHUFFLED(v[0], v[1], 0, 8, 1, 9, 4, 12, 5, 13);
    Vector low23 = SHUFFLED(v[2], v[3], 0, 8, 1, 9, 4, 12, 5, 13);
    Vector high01 = SHUFFLED(v[0], v[1], 2, 10, 3, 11, 6, 14, 7, 15);
    Vector high23 = SHUFFLED(v[2], v[3], 2, 10, 3, 11, 6, 14, 7, 15);
    v[0] = SHUFFLED(low01, low23, 0, 1, 8, 9, 4, 5, 12, 13);
    v[1] = SHUFFLED(low01, low23, 2, 3, 10, 11, 6, 7, 14, 15);
    v[2] = SHUFFLED(high01, high23, 0, 1, 8, 9, 4, 5, 12, 13);
    v[3] = SHUFFLED(high01, high23, 2, 3, 10, 11, 6, 7, 14, 15);
}

/* Reads four columns of words from eight rows, which lie `pitch` bytes apart. */
INLINE void read_columns(Vector columns[4], const void *corner, size_t pitch) {
#pragma GCC unroll 4
    for (int row = 0; row < 4; row++) {
        const char *upper = (const char *)corner + row * pitch;
        read_halves(&columns[row], upper, upper + 4 * pitch);
    }
    transpose_halves(columns);
}

/* The reverse of `read_columns`. It overwrites `columns`. */
INLINE void write_columns(void *corner, size_t pitch, Vector columns[4]) {
    transpose_halves(columns);
#pragma GCC unroll 4
    for (int row = 0; row < 4; row++) {
        char *upper = (char *)corner + row * pitch;
        write_halves(upper, upper + 4 * pitch, &columns[row]);
    }
}

/* One row in a weighted sum of rows. */
typedef struct {
    const float *row;
    float weight;
} Term;

/* Sums at least one term. This reads and writes whole vectors, so up to seven floats too many. */
void add_up(float *out, size_t length, const Term *terms, int count);
