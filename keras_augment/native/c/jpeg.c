/* The losses of JPEG, with the very integer arithmetic of layers/jpeg.py. */
#include <string.h>

#include "color.h"
#include "vectors.h"

enum { BLOCK = 8, STEPS = BLOCK * BLOCK };

/* The first half of each row of the cosine transform. */
static const int32_t HALVES[BLOCK][4] = {
    {8192, 8192, 8192, 8192},     {11363, 9633, 6437, 2260},   {10703, 4433, -4433, -10703},
    {9633, -2259, -11362, -6436}, {8192, -8192, -8192, 8192},  {6437, -11362, 2261, 9633},
    {4433, -10704, 10704, -4433}, {2260, -6436, 9633, -11363},
};

/* Levels less 128. The last row and column repeat up to whole blocks. */
typedef struct {
    int32_t *values;
    int height, width;
    size_t pitch;
} Plane;

typedef struct {
    Plane luma, chroma[2]; /* blueness and redness, at half the size */
    int32_t *rows;         /* room for four rows of the image */
} Compressed;

/* These two transform each lane by itself, and use that a row's second half mirrors its first. */
INLINE void transform(Integers v[BLOCK], int bits) {
    Integers folded[2][4];
#pragma GCC unroll 4
    for (int n = 0; n < 4; n++) {
        folded[0][n] = v[n] + v[7 - n];
        folded[1][n] = v[n] - v[7 - n];
    }
#pragma GCC unroll 8
    for (int k = 0; k < BLOCK; k++) {
        const Integers *f = folded[k % 2];
        const int32_t *w = HALVES[k];
        v[k] = (f[0] * w[0] + f[1] * w[1] + f[2] * w[2] + f[3] * w[3] + (1 << (bits - 1))) >> bits;
    }
}

INLINE void transform_back(Integers v[BLOCK], int bits) {
    Integers sums[2][4] = {0};
#pragma GCC unroll 8
    for (int k = 0; k < BLOCK; k++) {
#pragma GCC unroll 4
        for (int n = 0; n < 4; n++) sums[k % 2][n] += v[k] * HALVES[k][n];
    }
#pragma GCC unroll 4
    for (int n = 0; n < 4; n++) {
        Integers even = sums[0][n] + (1 << (bits - 1));
        v[n] = (even + sums[1][n]) >> bits;
        v[7 - n] = (even - sums[1][n]) >> bits;
    }
}

/* Reads a block, with a vector for each column. */
INLINE void read_block(Integers columns[BLOCK], const void *corner, size_t pitch) {
    read_columns((Vector *)columns, corner, pitch);
    read_columns((Vector *)columns + 4, (const int32_t *)corner + 4, pitch);
}

static void compress_block(int32_t *corner, size_t pitch, const Integers *steps) {
    Integers columns[BLOCK], rows[BLOCK];
    read_block(columns, corner, pitch * sizeof(int32_t));
    transform(columns, 11);
    read_block(rows, columns, sizeof *columns);
    transform(rows, 15);
#pragma GCC unroll 8
    for (int k = 0; k < BLOCK; k++) {
        Integers sign = rows[k] >> 31, size = (rows[k] ^ sign) - sign;
        Vector dividend = __builtin_convertvector(size + 4 * steps[k], Vector) + 0.5f;
        Vector quotient = dividend / __builtin_convertvector(8 * steps[k], Vector);
        rows[k] = (__builtin_convertvector(quotient, Integers) * steps[k] ^ sign) - sign;
    }
    transform_back(rows, 11);
    read_block(columns, rows, sizeof *rows);
    transform_back(columns, 18);
    write_columns(corner, pitch * sizeof(int32_t), (Vector *)columns);
    write_columns(corner + 4, pitch * sizeof(int32_t), (Vector *)columns + 4);
}

INLINE int32_t *plane_row(const Plane *plane, int y) { return plane->values + y * plane->pitch; }

INLINE void repeat_last(int32_t *row, size_t length, size_t end) {
    for (size_t x = length; x < end; x++) row[x] = row[length - 1];
}

/* A level that overshoots is left for `decompress` to clip. */
static void compress_plane(Plane *plane, const float *given_steps) {
    int32_t steps[STEPS];
    for (int i = 0; i < STEPS; i++) steps[i] = (int32_t)clip(given_steps[i], 1, 255);
    for (int y = plane->height; y % BLOCK; y++) {
        memcpy(plane_row(plane, y), plane_row(plane, y - 1), plane->pitch * sizeof(int32_t));
    }
    for (int y = 0; y < plane->height; y += BLOCK) {
        for (int x = 0; x < plane->width; x += BLOCK) {
            compress_block(plane_row(plane, y) + x, plane->pitch, (const Integers *)steps);
        }
    }
}

/* Converts row `y`, and adds its chroma to the sums. */
INLINE void convert_row(int32_t *restrict luma, int32_t *restrict blueness,
                        int32_t *restrict redness, const Strip *image, int y, Range range) {
    const float *restrict reds = row_of(image, 0, y), *restrict greens = row_of(image, 1, y);
    const float *restrict blues = row_of(image, 2, y);
#pragma omp simd
    for (int x = 0; x < image->width; x++) {
        int32_t red = as_level(reds[x], range), green = as_level(greens[x], range);
        int32_t blue = as_level(blues[x], range);
        luma[x] = luma_level(red, green, blue) - 128;
        blueness[x] += (32768 * blue - 11059 * red - 21709 * green + 32767) >> 16;
        redness[x] += (32768 * red - 27439 * green - 5329 * blue + 32767) >> 16;
    }
}

static void convert(Compressed *c, const Strip *given, Range range) {
    Strip image = *given;
    size_t pitch = c->luma.pitch;
    for (int y = 0; image.channels == 1 && y < image.rows; y++) {
        int32_t *restrict luma = plane_row(&c->luma, y);
        const float *restrict gray = row_of(&image, 0, y);
        for (int x = 0; x < image.width; x++) luma[x] = as_level(gray[x], range) - 128;
    }
    for (int y = 0; image.channels == 3 && y < image.rows; y += 2) {
        memset(c->rows, 0, 2 * pitch * sizeof(int32_t));
        for (int below = 0; below < 2; below++) {
            int row = smaller(y + below, image.rows - 1);
            convert_row(plane_row(&c->luma, row), c->rows, c->rows + pitch, &image, row, range);
        }
        for (int k = 0; k < 2; k++) {
            int32_t *restrict sums = c->rows + k * pitch;
            int32_t *restrict halved = plane_row(&c->chroma[k], y / 2);
            repeat_last(sums, image.width, pitch);
            for (int x = 0; x < (int)pitch / 2; x++) {
                halved[x] = (sums[2 * x] + sums[2 * x + 1] + 1 + (x & 1)) >> 2;
            }
        }
    }
    for (int y = 0; y < image.rows; y++) repeat_last(plane_row(&c->luma, y), image.width, pitch);
}

bool compress(const Strip *image, Adjustment *a, Buffer *buffer) {
    size_t pitch = rounded_up(image->width, 2 * BLOCK), rows = rounded_up(image->rows, 2 * BLOCK);
    size_t area = pitch * rows, words = area * 3 / 2 + 4 * pitch;
    Compressed *c = reserve(buffer, sizeof *c / sizeof(float) + words);
    if (!c) return false;
    c->luma = (Plane){(int32_t *)(c + 1), image->rows, image->width, pitch};
    for (int k = 0; k < 2; k++) {
        int32_t *values = c->luma.values + area + k * area / 4;
        c->chroma[k] = (Plane){values, (image->rows + 1) / 2, (image->width + 1) / 2, pitch / 2};
    }
    c->rows = c->luma.values + area * 3 / 2;
    a->tables = c;
    convert(c, image, a->range);
    compress_plane(&c->luma, a->arguments.at);
    for (int k = 0; image->channels == 3 && k < 2; k++) {
        compress_plane(&c->chroma[k], a->arguments.at + STEPS);
    }
    return true;
}

INLINE int32_t in_range(int32_t centred) { return smaller(larger(centred, -128), 127); }

/* Row `y` of a plane at twice its size. `sums` has room for one of its rows, and two values more.
 */
INLINE void double_row(int32_t *restrict out, const Plane *plane, int y, int32_t *restrict sums) {
    int width = plane->width, next = smaller(larger(y / 2 + y % 2 * 2 - 1, 0), plane->height - 1);
    const int32_t *restrict near = plane_row(plane, y / 2), *restrict far = plane_row(plane, next);
    for (int x = 0; x < width; x++) sums[x + 1] = 3 * in_range(near[x]) + in_range(far[x]);
    sums[0] = sums[1];
    sums[width + 1] = sums[width];
    for (int x = 0; x < width; x++) {
        out[2 * x] = (3 * sums[x + 1] + sums[x] + 8) >> 4;
        out[2 * x + 1] = (3 * sums[x + 1] + sums[x + 2] + 7) >> 4;
    }
}

INLINE float value_of(int32_t luma, int32_t change, Range range) {
    return from_level(in_range(in_range(luma) + ((change + 32768) >> 16)) + 128, range);
}

void decompress(Strip *strip, const Adjustment *a) {
    const Compressed *c = a->tables;
    Range range = a->range;
    int32_t *blueness = c->rows, *redness = blueness + c->luma.pitch;
    for (int row = 0, width = strip->width; row < strip->rows; row++) {
        const int32_t *restrict luma = plane_row(&c->luma, strip->top + row);
        float *restrict red = row_of(strip, 0, row), *restrict green = row_of(strip, 1, row);
        float *restrict blue = row_of(strip, 2, row);
        if (strip->channels == 1) {
            for (int x = 0; x < width; x++) red[x] = value_of(luma[x], 0, range);
            continue;
        }
        double_row(blueness, &c->chroma[0], strip->top + row, redness + c->luma.pitch);
        double_row(redness, &c->chroma[1], strip->top + row, redness + c->luma.pitch);
#pragma omp simd
        for (int x = 0; x < width; x++) {
            red[x] = value_of(luma[x], 91881 * redness[x], range);
            green[x] = value_of(luma[x], -22554 * blueness[x] - 46802 * redness[x], range);
            blue[x] = value_of(luma[x], 116130 * blueness[x], range);
        }
    }
}
