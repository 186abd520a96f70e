/* Contrast-limited adaptive histogram equalization, as layers/histogram.py defines it. */
#include <math.h>
#include <string.h>

#include "color.h"

enum { MOST_TILES = 256 }; /* along a side, as in layers/histogram.py */

/* A cell lies between the centres of four tiles. For each level, it has their four new levels in
 * one word, so that a pixel needs a single look-up. */
typedef struct {
    int down, across;            /* the numbers of tiles */
    int tile_height, tile_width; /* in pixels */
    uint32_t *cells;
    int32_t *
        cell_starts; /* for each column of pixels, where its cell's words start in a row of cells */
    float *right_weights; /* and the weight of that cell's right tiles */
    uint8_t *levels;      /* of each pixel's luma */
} Tiles;

static void find_levels(uint8_t *restrict levels, const Strip *image, Range range) {
    const float *restrict red = plane_of(image, 0), *restrict green = plane_of(image, 1);
    const float *restrict blue = plane_of(image, 2);
    int count = pixels_in(image);
    if (image->channels == 1) {
        for (int i = 0; i < count; i++) levels[i] = as_level(red[i], range);
        return;
    }
    for (int i = 0; i < count; i++) {
        levels[i] = luma_level(as_level(red[i], range), as_level(green[i], range),
                               as_level(blue[i], range));
    }
}

/* The histograms of one row of tiles. Where they reach past the image, it is reflected. */
static void count_levels(int32_t *counts, const Tiles *t, const Strip *image, int row) {
    memset(counts, 0, (size_t)t->across * LEVELS * sizeof *counts);
    int width = image->width, length = t->tile_width;
    for (int y = row * t->tile_height; y < (row + 1) * t->tile_height; y++) {
        const uint8_t *levels = t->levels + (size_t)reflected(y, image->rows) * width;
        int inside = smaller(width / length, t->across);
        /* From tile to tile, since neighbours would wait for each other at the same count. */
        for (int x = 0; x < length; x++) {
            for (size_t tile = 0; tile < (size_t)inside; tile++) {
                counts[tile * LEVELS + levels[tile * length + x]]++;
            }
        }
        for (int x = inside * length; x < t->across * length; x++) {
            counts[x / length * LEVELS + levels[reflected(x, width)]]++;
        }
    }
}

/* Turns a tile's histogram into the new level of each old one. */
static void make_curve(int32_t *restrict bars, float area, float clip_limit) {
    int32_t highest = (int32_t)clip(clip_limit * area / LEVELS, 1, 1 << 30), excess = 0;
    for (int level = 0; level < LEVELS; level++) {
        excess += larger(bars[level] - highest, 0);
        bars[level] = smaller(bars[level], highest);
    }
    int rest = excess % LEVELS, stride = LEVELS / larger(rest, 1);
    for (int bar = 0; bar < rest; bar++) bars[bar * stride]++;
    for (int level = 0, total = 0; level < LEVELS; level++) {
        bars[level] = total += bars[level] + excess / LEVELS;
    }
    for (int level = 0; level < LEVELS; level++) {
        bars[level] = (int32_t)((float)bars[level] * 255 / area + 0.5001f);
    }
}

/* Fills a row of cells from the curves of the tiles above and below it. */
static void pack_cells(uint32_t *restrict cells, const int32_t *above, const int32_t *below,
                       int across) {
    for (int cell = 0; cell <= across; cell++, cells += LEVELS) {
        int left = larger(cell - 1, 0) * LEVELS, right = smaller(cell, across - 1) * LEVELS;
        for (int i = 0; i < LEVELS; i++) {
            cells[i] = above[left + i] | above[right + i] << 8 | below[left + i] << 16 |
                       (uint32_t)below[right + i] << 24;
        }
    }
}

/* The cell that a pixel lies in along one axis, and the weight of that cell's later tiles. */
static int cell_of(int pixel, int length, int tiles, float *weight) {
    float position = pixel / (float)length - 0.5f, before = floorf(position);
    *weight = position - before;
    return smaller((int)before + 1, tiles);
}

bool measure_tiles(const Strip *image, Adjustment *a, Buffer *buffer) {
    const float *at = a->arguments.at;
    Tiles t = {.down = clip(at[1], 1, MOST_TILES), .across = clip(at[2], 1, MOST_TILES)};
    int spare = image->rows % t.down || image->width % t.across;
    t.tile_height = image->rows / t.down + spare;
    t.tile_width = image->width / t.across + spare;
    size_t in_row = (size_t)(t.across + 1) * LEVELS, cells = (t.down + 1) * in_row;
    size_t words = cells + 2 * in_row + 2 * image->width + pixels_in(image) / 4 + 1;
    Tiles *kept = reserve(buffer, sizeof t / sizeof(float) + words);
    if (!kept) return false;
    t.cells = (uint32_t *)(kept + 1);
    int32_t *curves = (int32_t *)(t.cells + cells); /* of the latest two rows of tiles */
    t.cell_starts = curves + 2 * in_row;
    t.right_weights = (float *)(t.cell_starts + image->width);
    t.levels = (uint8_t *)(t.right_weights + image->width);
    *kept = t;
    a->tables = kept;

    find_levels(t.levels, image, a->range);
    for (int row = 0; row <= t.down; row++) {
        int32_t *above = curves + larger(row - 1, 0) % 2 * in_row;
        int32_t *below = curves + smaller(row, t.down - 1) % 2 * in_row;
        if (row < t.down) count_levels(below, &t, image, row);
        for (int tile = 0; row < t.down && tile < t.across; tile++) {
            make_curve(below + tile * LEVELS, (float)t.tile_height * t.tile_width, at[0]);
        }
        pack_cells(t.cells + row * in_row, above, below, t.across);
    }
    for (int x = 0; x < image->width; x++) {
        t.cell_starts[x] = cell_of(x, t.tile_width, t.across, &t.right_weights[x]) * LEVELS;
    }
    return true;
}

INLINE float byte_of(uint32_t word, int place) { return (int32_t)(word >> 8 * place & 255); }

void equalize_by_tiles(Strip *strip, const Adjustment *a, Strip *scratch) {
    Tiles t = *(const Tiles *)a->tables;
    Range limits = a->limits;
    uint32_t *restrict words = (uint32_t *)plane_of(scratch, 0);
    float *restrict changes = plane_of(scratch, 1),
                    per_level = (a->range.high - a->range.low) / 255;
    for (int row = 0, width = strip->width; row < strip->rows; row++) {
        float lower_weight;
        size_t cell_row = cell_of(strip->top + row, t.tile_height, t.down, &lower_weight);
        const uint32_t *restrict cells = t.cells + cell_row * (t.across + 1) * LEVELS;
        const uint8_t *restrict levels = t.levels + (size_t)(strip->top + row) * width;
#pragma GCC unroll 4
        for (int x = 0; x < width; x++) words[x] = cells[t.cell_starts[x] + levels[x]];
#pragma omp simd
        for (int x = 0; x < width; x++) {
            float upper = between(byte_of(words[x], 0), byte_of(words[x], 1), t.right_weights[x]);
            float lower = between(byte_of(words[x], 2), byte_of(words[x], 3), t.right_weights[x]);
            changes[x] = (between(upper, lower, lower_weight) - levels[x]) * per_level;
        }
        for (int c = 0; c < strip->channels; c++) {
            float *restrict values = row_of(strip, c, row);
            for (int x = 0; x < width; x++) values[x] = limited(values[x] + changes[x], limits);
        }
    }
}
