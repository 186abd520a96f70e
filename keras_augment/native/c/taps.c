/* Works out taps, as engine/sampling.py defines them, and filters with them. */
#include "taps.h"

#include <math.h>
#include <string.h>

static bool make_room(Taps *taps, Buffer *buffer, int length, int count) {
    size_t total = (size_t)length * count;
    float *floats = reserve(buffer, 2 * total);
    if (floats) *taps = (Taps){(int32_t *)(floats + total), floats, length, count, 0, 0};
    return floats;
}

VECTORIZED static void find_ends(Taps *taps) {
    int32_t first = INT32_MAX, last = 0;
    for (size_t i = 0, total = (size_t)taps->length * taps->count; i < total; i++) {
        first = taps->index[i] < first ? taps->index[i] : first;
        last = taps->index[i] > last ? taps->index[i] : last;
    }
    taps->first = first;
    taps->last = last;
}

bool bilinear_taps(Taps *taps, Buffer *buffer, const float *positions, int length, int side) {
    if (!make_room(taps, buffer, length, 2)) return false;
    for (int i = 0; i < length; i++) {
        int32_t before = pixel_before(positions[i], side);
        float weight = positions[i] - before;
        taps->index[2 * i] = before;
        taps->index[2 * i + 1] = weight > 0 ? pixel_after(before, side) : before;
        taps->weight[2 * i + 1] = weight;
    }
    find_ends(taps);
    return true;
}

INLINE float cubic(float distance) {
    float near = (1.5f * distance - 2.5f) * distance * distance + 1;
    float far = ((-0.5f * distance + 2.5f) * distance - 4) * distance + 2;
    return distance < 1 ? near : distance < 2 ? far : 0;
}

bool filter_taps(Taps *taps, Buffer *buffer, const float *centres, int length, int side, float step,
                 float first, float last, Sampling sampling) {
    first = floorf(clip(first, 0, side - 1));
    last = floorf(clip(last, first, side - 1));
    bool is_cubic = sampling >= BICUBIC;
    float stretch = sampling == BICUBIC ? 1 : at_least(step, 1);
    float reach = sampling == AREA ? (step + 1) / 2 : is_cubic ? 2 * stretch : stretch;
    float heaviest = sampling == AREA ? at_most(step, 1) : INFINITY;
    /* An axis that keeps its pixels, as one does in each of the two bicubic passes, has one tap. */
    if (is_cubic && step == 1 && centres[0] == floorf(centres[0])) reach = 0.5f;
    int count = (int)clip(ceilf(2 * reach), 1, last - first + 1);
    if (!make_room(taps, buffer, length, count)) return false;
    for (int i = 0; i < length; i++) {
        int32_t *index = taps->index + (size_t)i * count;
        float *weight = taps->weight + (size_t)i * count;
        float start = clip(floorf(centres[i] - reach) + 1, first, last), total = 0;
        for (int k = 0; k < count; k++) {
            float at = start + k;
            index[k] = (int32_t)at_most(at, last);
            float distance = fabsf(at - centres[i]);
            float own = is_cubic ? cubic(distance / stretch) : clip(reach - distance, 0, heaviest);
            weight[k] = at <= last ? own : 0;
            total += weight[k];
        }
        for (int k = 0; k < count; k++) weight[k] /= total;
    }
    find_ends(taps);
    return true;
}

/* Both blends add weighted differences to their first tap, which keeps flat areas exactly flat. */

/* Blends the source's rows for output row `y`, over the columns that are going to be read. */
INLINE void blend_rows(float *restrict out, const Image *source, Type type, const Taps *rows, int y,
                       const Taps *columns) {
    const int32_t *index = rows->index + (size_t)y * rows->count;
    const float *weight = rows->weight + (size_t)y * rows->count;
    const void *restrict in = source->data;
    size_t stride = (size_t)source->width * source->channels, base = index[0] * stride;
    size_t start = (size_t)columns->first * source->channels;
    size_t end = (size_t)(columns->last + 1) * source->channels;
    for (int k = rows->count > 1; k < rows->count; k++) {
        size_t other = index[k] * stride;
        float share = weight[k];
        if (k <= 1) {
#pragma omp simd
            for (size_t i = start; i < end; i++) {
                float first = value_at(in, base + i, type);
                out[i] = first + (value_at(in, other + i, type) - first) * share;
            }
        } else if (share != 0) {
#pragma omp simd
            for (size_t i = start; i < end; i++) {
                out[i] += (value_at(in, other + i, type) - value_at(in, base + i, type)) * share;
            }
        }
    }
    out[end] = 0; /* the spare float of the last Pixel */
}

INLINE void blend_rgb_columns(float *restrict out, const float *restrict row, const Taps *columns,
                              int count) {
    const int32_t *index = columns->index;
    const float *weight = columns->weight;
#pragma GCC unroll 2
    for (int x = columns->length; x > 0; x--, index += count, weight += count, out += 3) {
        Pixel first = *(const Pixel *)(row + 3 * (size_t)index[0]), sum = first;
        for (int k = 1; k < count; k++) {
            sum += (*(const Pixel *)(row + 3 * (size_t)index[k]) - first) * weight[k];
        }
        *(Pixel *)out = sum;
    }
}

INLINE void blend_gray_columns(float *restrict out, const float *restrict row,
                               const Taps *columns) {
    const int32_t *index = columns->index;
    const float *weight = columns->weight;
    for (int x = 0, count = columns->count; x < columns->length; x++) {
        float first = row[index[0]], sum = first;
        for (int k = 1; k < count; k++) sum += (row[index[k]] - first) * weight[k];
        out[x] = sum;
        index += count;
        weight += count;
    }
}

size_t floats_to_filter(const Image *source, const Taps *columns) {
    size_t strip = (size_t)rows_per_strip(columns->length) * columns->length;
    return (source->width + strip) * source->channels + 2;
}

VECTORIZED void filter(Strip *strip, const Image *source, const Taps *rows, const Taps *columns,
                       float *scratch) {
    int channels = source->channels;
    float *row = scratch, *blended = row + (size_t)source->width * channels + 1;
    if (strip->channels == 1) blended = strip->plane[0]; /* which is laid out as the result is */
    for (int y = 0; y < strip->rows; y++) {
        /* Constant arguments let the compiler write a loop of its own for each common case. */
        if (source->type == UINT8) {
            blend_rows(row, source, UINT8, rows, strip->top + y, columns);
        } else {
            blend_rows(row, source, FLOAT32, rows, strip->top + y, columns);
        }
        float *out = blended + (size_t)y * columns->length * channels;
        if (channels == 1) {
            blend_gray_columns(out, row, columns);
        } else if (columns->count == 1) {
            blend_rgb_columns(out, row, columns, 1);
        } else if (columns->count == 2) {
            blend_rgb_columns(out, row, columns, 2);
        } else if (columns->count == 3) {
            blend_rgb_columns(out, row, columns, 3);
        } else {
            blend_rgb_columns(out, row, columns, columns->count);
        }
    }
    if (strip->channels == 3)
        load(strip, &(Image){blended, strip->rows, strip->width, 3, FLOAT32}, 0);
}
