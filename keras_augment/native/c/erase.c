/* Fills rectangles and strokes with a colour or with noise, as layers/inpaint.py defines it. */
#include <math.h>

#include "color.h"

enum { SEGMENTS = 5, STROKE_CELLS = 2 * (SEGMENTS + 1), SURVEY = 48, HALVINGS = 12 };

static const float OFF_PIXELS = 0.0137f; /* keeps a radius off the distances that pixels can have */

typedef enum { PLAIN, UNIFORM_NOISE, NORMAL_NOISE } Filling;

/* A rectangle's shape is its top, left, height and width. That of strokes is the number of the
 * survey's points to cover, and then the x and y of each stroke's corners. */
typedef struct {
    float filling;
    const float *key;
    Values fill, shape;
} Hole;

static Hole hole_of(const Adjustment *a) {
    const float *at = a->arguments.at;
    Hole hole = {at[0], at + 1, .shape = {at + 3, a->arguments.count - 3}};
    hole.fill = take_list(&hole.shape);
    return hole;
}

/* Lowers each squared distance to that from the segment between two corners. */
INLINE float nearer(float distance, float x, float y, const float *corners) {
    float dx = corners[2] - corners[0], dy = corners[3] - corners[1];
    float px = x - corners[0], py = y - corners[1];
    float along = clip((px * dx + py * dy) / at_least(dx * dx + dy * dy, 1), 0, 1);
    px -= along * dx;
    py -= along * dy;
    return at_most(px * px + py * py, distance);
}

/* The corners of segment `number`, among those of all strokes. */
INLINE const float *segment(Values shape, int number) {
    return shape.at + 1 + number / SEGMENTS * STROKE_CELLS + number % SEGMENTS * 2;
}

INLINE int segments_in(Values shape) { return shape.count / STROKE_CELLS * SEGMENTS; }

static float fitted_squared_radius(Values shape, float height, float width) {
    float x[SURVEY], distances[SURVEY * SURVEY], wanted = shape.at[0];
    for (int i = 0; i < SURVEY; i++) x[i] = floorf((2 * i + 1) * width / (2 * SURVEY) + 0.001f);
    for (int row = 0; row < SURVEY; row++) {
        float y = floorf((2 * row + 1) * height / (2 * SURVEY) + 0.001f);
        float *restrict own = distances + row * SURVEY;
        for (int i = 0; i < SURVEY; i++) own[i] = INFINITY;
        for (int n = 0; n < segments_in(shape); n++) {
            for (int i = 0; i < SURVEY; i++) own[i] = nearer(own[i], x[i], y, segment(shape, n));
        }
    }
    float low = 0, high = height + width;
    for (int halving = 0; halving < HALVINGS; halving++) {
        float middle = (low + high) / 2, squared = middle * middle + OFF_PIXELS;
        int inside = 0;
        for (int i = 0; i < SURVEY * SURVEY; i++) inside += distances[i] < squared;
        *(inside >= wanted ? &high : &low) = middle;
    }
    return wanted > 0 ? high * high + OFF_PIXELS : 0;
}

bool prepare_hole(Adjustment *a) {
    if (a->arguments.count < 3) return false;
    Hole hole = hole_of(a);
    if (!hole.fill.count) return false;
    if (a->code == ERASE) return hole.shape.count == 4;
    if (hole.shape.count % STROKE_CELLS != 1) return false;
    a->squared_radius = fitted_squared_radius(hole.shape, a->height, a->width);
    return true;
}

/* Fills the columns from `left` up to `right` in row `y` of the image. */
static void fill_run(Strip *strip, const Hole *hole, Range range, int y, int left, int right) {
    for (int c = 0, count = right - left, channels = strip->channels; c < channels; c++) {
        float *out = row_of(strip, c, y - strip->top) + left, fill = for_channel(hole->fill, c);
        uint32_t place = (uint32_t)(y * strip->width + left) * channels + c;
        if (hole->filling == UNIFORM_NOISE) {
            uniform_noise(out, count, hole->key, place, channels, range);
        } else if (hole->filling == NORMAL_NOISE) {
            normal_noise(out, count, hole->key, place, channels);
        } else {
            for (int i = 0; i < count; i++) out[i] = fill;
        }
    }
}

/* For row `y`. Only the segments and the columns that are within the radius are worked out. */
static void find_distances(float *restrict distances, int width, Values shape, float y,
                           float radius) {
    for (int x = 0; x < width; x++) distances[x] = INFINITY;
    for (int n = 0; n < segments_in(shape); n++) {
        const float *at = segment(shape, n);
        if (y < at_most(at[1], at[3]) - radius || y > at_least(at[1], at[3]) + radius) continue;
        int left = (int)clip(at_most(at[0], at[2]) - radius, 0, width);
        int right = (int)clip(at_least(at[0], at[2]) + radius + 1, 0, width);
        for (int x = left; x < right; x++) distances[x] = nearer(distances[x], x, y, at);
    }
}

void erase(Strip *strip, const Adjustment *a, float *scratch) {
    Hole hole = hole_of(a);
    int width = strip->width, end = strip->top + strip->rows;
    if (a->code == ERASE) {
        const float *at = hole.shape.at;
        int top = (int)clip(at[0], strip->top, end), bottom = (int)clip(at[0] + at[2], top, end);
        int left = (int)clip(at[1], 0, width), right = (int)clip(at[1] + at[3], left, width);
        for (int y = top; y < bottom; y++) fill_run(strip, &hole, a->range, y, left, right);
        return;
    }
    for (int y = strip->top; y < end; y++) {
        find_distances(scratch, width, hole.shape, y, sqrtf(a->squared_radius) + 1);
        for (int x = 0; x < width; x++) {
            int left = x;
            while (x < width && scratch[x] < a->squared_radius) x++;
            if (x > left) fill_run(strip, &hole, a->range, y, left, x);
        }
    }
}
