/* Medians, for many pixels side by side. Floats go through the exchanges that layers/median.py
 * lists. An image of whole numbers from 0 to 255 has a faster way. */
#include <string.h>

#include "neighbours.h"

static bool are_bytes(const float *values, int count) {
    int others = 0;
    for (int i = 0; i < count; i++) others |= values[i] != (int32_t)clip(values[i], 0, 255);
    return !others;
}

static void narrow(int8_t *restrict bytes, const float *restrict values, int count) {
    for (int i = 0; i < count; i++) bytes[i] = (int32_t)values[i] - 128;
}

/* A vector holds four times as many bytes as floats. They are signed, which compares sooner. */
void narrow_to_bytes(Neighbours *n) {
    int radius = n->radius, count = n->filter.width + 2 * radius, end = n->filter.height + radius;
    n->has_bytes = true;
    for (int c = 0; c < n->channels; c++) {
        for (int y = -radius; y < end && n->has_bytes; y++) {
            n->has_bytes = are_bytes(margined_row(n, c, y) - radius, count);
        }
    }
    for (int c = 0; c < n->channels && n->has_bytes; c++) {
        for (int y = -radius; y < end; y++) {
            float *row = margined_row(n, c, y) - radius;
            for (int x = 0; x < count; x += MEDIAN_RUN) {
                int length = smaller(count - x, MEDIAN_RUN);
                narrow((int8_t *)n->scratch, row + x, length);
                memcpy((uint8_t *)row + x, n->scratch, length);
            }
        }
    }
}

typedef int8_t Levels __attribute__((vector_size(32), aligned(1), may_alias));

/* Finds each median's bits from the highest down: one is set if most values reach the result. */
INLINE void medians_of_bytes(float *out, const int8_t *corner, size_t pitch, int side, int width) {
    for (int x = 0; x < width; x += sizeof(Levels)) {
        Bytes found = {0};
        for (int bit = 128; bit; bit /= 2) {
            Levels below = (Levels)(found + (uint8_t)(bit - 1 + 128)), reaching = {0};
            for (int dy = 0; dy < side; dy++) {
#pragma GCC unroll 7
                for (int dx = 0; dx < side; dx++) {
                    reaching -= *(const Levels *)(corner + dy * pitch + x + dx) > below;
                }
            }
            found |= (Bytes)(reaching > (int8_t)(side * side / 2)) & (uint8_t)bit;
        }
        uint8_t medians[sizeof found];
        memcpy(medians, &found, sizeof found);
        for (int i = 0, end = smaller(width - x, sizeof found); i < end; i++)
            out[x + i] = medians[i];
    }
}

INLINE void medians_of_floats(float *out, const float *corner, const Neighbours *n, int side) {
    Values exchanges = {n->filter.arguments.at + 1, n->filter.arguments.count - 1};
    float (*slots)[MEDIAN_RUN] = (void *)n->scratch;
    for (int x = 0, width = n->filter.width; x < width; x += MEDIAN_RUN) {
        for (int dy = 0; dy < side; dy++) {
            for (int dx = 0; dx < side; dx++) {
                memcpy(slots[dy * side + dx], corner + dy * n->pitch + x + dx, sizeof *slots);
            }
        }
        for (const float *pair = exchanges.at; pair < exchanges.at + exchanges.count; pair += 2) {
            float *lower = slots[(int)pair[0]], *higher = slots[(int)pair[1]];
#pragma omp simd
            for (int i = 0; i < MEDIAN_RUN; i++) {
                float a = lower[i], b = higher[i];
                lower[i] = at_most(a, b);
                higher[i] = at_least(a, b);
            }
        }
        memcpy(out + x, slots[side * side / 2], smaller(width - x, MEDIAN_RUN) * sizeof(float));
    }
}

void median_row(float *out, const Neighbours *n, int channel, int y) {
    const float *corner = margined_row(n, channel, y - n->radius) - n->radius;
    const int8_t *bytes = (const int8_t *)corner;
    size_t pitch = n->pitch * sizeof(float);
    if (!n->has_bytes) {
        medians_of_floats(out, corner, n, 2 * n->radius + 1);
    } else if (n->radius == 1) { /* a constant lets the compiler write a loop of its own */
        medians_of_bytes(out, bytes, pitch, 3, n->filter.width);
    } else if (n->radius == 2) {
        medians_of_bytes(out, bytes, pitch, 5, n->filter.width);
    } else {
        medians_of_bytes(out, bytes, pitch, 7, n->filter.width);
    }
}
