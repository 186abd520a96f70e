/* Works out taps, as engine/sampling.py and engine/filtering.py define them. */
#include "taps.h"

#include <math.h>

#include "vectors.h"

/* Leaves a row of floats to spare behind the weights. */
static bool make_room(Taps *taps, Buffer *buffer, int length, int count) {
    size_t padded = rounded_up(length, VECTOR);
    float *floats = reserve(buffer, padded * (count + 2));
    if (floats) *taps = (Taps){(int32_t *)floats, floats + padded, padded, count, 0, 0, false};
    return floats;
}

/* Finds the ends, and repeats the last output up to a whole vector. */
static void finish(Taps *taps, int length) {
    taps->first = taps->last = taps->start[0];
    for (int i = 0; i < length; i++) {
        taps->first = smaller(taps->start[i], taps->first);
        taps->last = larger(taps->start[i] + taps->count - 1, taps->last);
    }
    for (int i = length; i < taps->length; i++) {
        taps->start[i] = taps->start[length - 1];
        for (size_t k = 0; k < (size_t)taps->count; k++) taps->weight[k * taps->length + i] = 0;
    }
}

bool bilinear_taps(Taps *taps, Buffer *buffer, const float *positions, int length, int side) {
    if (!make_room(taps, buffer, length, 2)) return false;
    int32_t *restrict start = taps->start;
    float *restrict second = taps->weight + taps->length;
    for (int i = 0; i < length; i++) {
        start[i] = pixel_before(positions[i], side - 1);
        second[i] = positions[i] - start[i];
    }
    taps->blends = true;
    finish(taps, length);
    return true;
}

INLINE float cubic(float distance) {
    float near = (1.5f * distance - 2.5f) * distance * distance + 1;
    float far = ((-0.5f * distance + 2.5f) * distance - 4) * distance + 2;
    return distance < 1 ? near : distance < 2 ? far : 0;
}

bool filter_taps(Taps *taps, Buffer *buffer, const float *centres, int length, int side, Axis axis,
                 Sampling sampling, bool widens) {
    float first = floorf(clip(axis.first, 0, side - 1));
    float last = floorf(clip(axis.last, first, side - 1));
    float stretch = widens ? at_least(axis.step, 1) : 1;
    float reach = sampling == AREA    ? (axis.step + 1) / 2
                  : sampling == CUBIC ? 2 * stretch
                                      : stretch;
    float heaviest = sampling == AREA ? at_most(axis.step, 1) : INFINITY;
    int count = (int)clip(ceilf(2 * reach), 1, last - first + 1);
    if (!make_room(taps, buffer, length, count)) return false;

    int32_t *restrict start = taps->start;
    float *restrict total = taps->weight + (size_t)count * taps->length;
    for (int i = 0; i < length; i++) {
        start[i] = (int32_t)clip(floorf(centres[i] - reach) + 1, first, last + 1 - count);
        total[i] = 0;
    }
    for (int k = 0; k < count; k++) {
        float *restrict weight = taps->weight + (size_t)k * taps->length;
#pragma omp simd
        for (int i = 0; i < length; i++) {
            float distance = fabsf(start[i] + k - centres[i]);
            float linear = clip(reach - distance, 0, heaviest);
            weight[i] = sampling == CUBIC ? cubic(distance / stretch) : linear;
            total[i] += weight[i];
        }
    }
    for (int k = 0; k < count; k++) {
        float *restrict weight = taps->weight + (size_t)k * taps->length;
        for (int i = 0; i < length; i++) weight[i] /= total[i];
    }
    finish(taps, length);
    return true;
}
