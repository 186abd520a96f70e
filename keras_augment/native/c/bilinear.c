/* Blends the four pixels around each position. Reading them is what takes the time, so RGB images
 * have ways of their own that read more with each load. */
#include "bilinear.h"

#include <string.h>

#include "vectors.h"

INLINE void blend_into(Strip *first, const Strip *second, const float *restrict weight) {
    for (int c = 0, count = pixels_in(first); c < first->channels; c++) {
        float *restrict a = plane_of(first, c);
        const float *restrict b = plane_of(second, c);
        for (int i = 0; i < count; i++) a[i] = between(a[i], b[i], weight[i]);
    }
}

/* For any image, and for positions between the last pixel and the first. */
static void blend_any(Strip *upper, const Image *image, float *restrict x, float *restrict y,
                      float *scratch) {
    int height = image->height, width = image->width;
    size_t count = pixels_in(upper);
    int32_t *top_left = (int32_t *)scratch, *top_right = top_left + count;
    int32_t *bottom_left = top_right + count, *bottom_right = bottom_left + count;
#pragma omp simd
    for (size_t i = 0; i < count; i++) {
        int32_t left = pixel_before(x[i], width), right = pixel_after(left, width);
        int32_t top = pixel_before(y[i], height), bottom = pixel_after(top, height);
        top_left[i] = top * width + left;
        top_right[i] = top * width + right;
        bottom_left[i] = bottom * width + left;
        bottom_right[i] = bottom * width + right;
        x[i] -= left;
        y[i] -= top;
    }
    Strip lower = *upper, beside = *upper;
    lower.first = scratch + 4 * count;
    beside.first = lower.first + image->channels * count;
    lower.stride = beside.stride = count;
    fetch(upper, image, top_left);
    fetch(&beside, image, top_right);
    blend_into(upper, &beside, x);
    fetch(&lower, image, bottom_left);
    fetch(&beside, image, bottom_right);
    blend_into(&lower, &beside, x);
    blend_into(upper, &lower, y);
}

/* Numbers the top left pixel of a square of four that lies wholly inside the image, and leaves the
 * weights of its right and of its bottom in `x` and `y`. */
INLINE void find_squares(int32_t *restrict numbers, float *restrict x, float *restrict y, int count,
                         const Image *image) {
    for (int i = 0, height = image->height, width = image->width; i < count; i++) {
        int32_t left = pixel_before(x[i], width - 1), top = pixel_before(y[i], height - 1);
        numbers[i] = top * width + left;
        x[i] -= left;
        y[i] -= top;
    }
}

INLINE float byte_of(uint32_t word, int place) { return (int32_t)(word >> 8 * place & 255); }

/* Two pixels side by side are six bytes, which one load of eight takes in. The upper load starts at
 * them and the lower one ends at them, so that neither leaves the image. */
static void blend_bytes(Strip *strip, const Image *image, float *restrict x, float *restrict y,
                        float *scratch) {
    size_t count = pixels_in(strip), below = (size_t)image->width * 3 - 2;
    int32_t *restrict numbers = (int32_t *)scratch;
    uint32_t *restrict upper = (uint32_t *)scratch + count, *restrict lower = upper + 2 * count;
    const uint8_t *restrict in = image->data;
    find_squares(numbers, x, y, count, image);
#pragma GCC unroll 2
    for (size_t i = 0; i < count; i++) {
        const uint8_t *pixel = in + (size_t)numbers[i] * 3;
        uint64_t pairs[2];
        memcpy(&pairs[0], pixel, 8);
        memcpy(&pairs[1], pixel + below, 8);
        memcpy(&upper[2 * i], &pairs[0], 8);
        memcpy(&lower[2 * i], &pairs[1], 8);
    }
    float *restrict planes[3] = {plane_of(strip, 0), plane_of(strip, 1), plane_of(strip, 2)};
#pragma omp simd
    for (size_t i = 0; i < count; i++) {
        uint32_t top_left = upper[2 * i], top_right = upper[2 * i] >> 24 | upper[2 * i + 1] << 8;
        uint32_t bottom_left = lower[2 * i] >> 16 | lower[2 * i + 1] << 16;
        uint32_t bottom_right = lower[2 * i + 1] >> 8;
#pragma GCC unroll 3
        for (int c = 0; c < 3; c++) {
            float top = between(byte_of(top_left, c), byte_of(top_right, c), x[i]);
            float bottom = between(byte_of(bottom_left, c), byte_of(bottom_right, c), x[i]);
            planes[c][i] = between(top, bottom, y[i]);
        }
    }
}

/* An RGB pixel and the float after it are a single value to the processor. The last of a square is
 * read with the float before it instead, which cannot lie outside the image. */
INLINE Quad blend_square(const float *pixel, size_t below, float across, float down) {
    Quad top = *(const Quad *)pixel, bottom = *(const Quad *)(pixel + below);
    Quad ending = *(const Quad *)(pixel + below + 2);
    top += (*(const Quad *)(pixel + 3) - top) * across;
    bottom += ((Quad){ending[1], ending[2], ending[3], ending[0]} - bottom) * across;
    return top + (bottom - top) * down;
}

/* Transposing eight blended pixels parts their channels. */
static void blend_floats(Strip *strip, const Image *image, float *restrict x, float *restrict y,
                         float *scratch) {
    enum { AHEAD = 48 }; /* pixels, whose squares are asked for meanwhile */
    size_t count = pixels_in(strip), below = (size_t)image->width * 3, stride = strip->stride;
    int32_t *restrict numbers = (int32_t *)scratch;
    float *out = strip->first;
    const float *in = image->data;
    find_squares(numbers, x, y, count, image);
    memset(numbers + count, 0, (VECTOR + AHEAD) * sizeof *numbers);
    for (size_t i = 0; i < count; i += VECTOR) {
        Vector pixels[4];
#pragma GCC unroll 4
        for (size_t k = i; k < i + 4; k++) {
            __builtin_prefetch(in + (size_t)numbers[2 * k - i + AHEAD] * 3 + below);
            Quad low = blend_square(in + (size_t)numbers[k] * 3, below, x[k], y[k]);
            Quad high = blend_square(in + (size_t)numbers[k + 4] * 3, below, x[k + 4], y[k + 4]);
            pixels[k - i] = JOINED(low, high);
        }
        transpose_halves(pixels);
#pragma GCC unroll 3
        for (int c = 0; c < 3; c++) *(Vector *)(out + c * stride + i) = pixels[c];
    }
}

static bool wraps(const float *at, int count, int side) {
    int beyond = 0;
    for (int i = 0; i < count; i++) beyond |= at[i] > side - 1;
    return beyond;
}

void blend(Strip *strip, const Image *image, float *x, float *y, float *scratch, bool may_wrap) {
    int count = pixels_in(strip);
    bool has_squares = image->channels == 3 && image->height > 1 && image->width > 1;
    if (may_wrap && (wraps(x, count, image->width) || wraps(y, count, image->height))) {
        has_squares = false;
    }
    if (has_squares && image->type == FLOAT32) {
        blend_floats(strip, image, x, y, scratch);
    } else if (has_squares && image->type == UINT8) {
        blend_bytes(strip, image, x, y, scratch);
    } else {
        blend_any(strip, image, x, y, scratch);
    }
}
