/* One small loop for each way of changing pixels. */
#include "color.h"

#include <math.h>
#include <string.h>

#include "powers.h"

static const float TINY = 1e-9f; /* stands in for the chroma of gray pixels */

INLINE float luma(float red, float green, float blue) {
    return red * LUMA[0] + green * LUMA[1] + blue * LUMA[2];
}

static void follow_line(float *restrict plane, int count, Line line, Range limits) {
    float centre = line.centre, gain = line.gain, offset = line.offset;
    /* Shifts and rescales are so common that they get loops without the idle arithmetic. */
    if (centre == 0 && gain == 1) {
        for (int i = 0; i < count; i++) plane[i] = limited(plane[i] + offset, limits);
    } else if (limits.low == -INFINITY && limits.high == INFINITY) {
        for (int i = 0; i < count; i++) plane[i] = (plane[i] - centre) * gain + offset;
    } else {
        for (int i = 0; i < count; i++) {
            plane[i] = limited((plane[i] - centre) * gain + offset, limits);
        }
    }
}

/* Apart from the look-up, the first loop can be vectorized. */
static void follow_curve(float *restrict plane, int count, Range range, const float *restrict curve,
                         int32_t *restrict levels) {
    for (int i = 0; i < count; i++) levels[i] = as_level(plane[i], range);
#pragma GCC unroll 4
    for (int i = 0; i < count; i++) plane[i] = curve[levels[i]];
}

INLINE void keep_bits(float *restrict plane, int count, Range range, int32_t kept) {
    for (int i = 0; i < count; i++) plane[i] = from_level(as_level(plane[i], range) & kept, range);
}

static void posterize(float *plane, int count, Range range, float bits) {
    int32_t kept = 0xFF00 >> (int)clip(bits, 0, 8);
    if (range.low == 0 && range.high == 255) { /* constants let the compiler drop the scaling */
        keep_bits(plane, count, (Range){0, 255}, kept);
    } else {
        keep_bits(plane, count, range, kept);
    }
}

static void solarize(float *restrict plane, int count, Range range, float edge) {
    float both = range.low + range.high;
    for (int i = 0; i < count; i++) plane[i] = plane[i] >= edge ? both - plane[i] : plane[i];
}

static void lift(float *restrict plane, int count, float edge, float amount) {
    for (int i = 0; i < count; i++) plane[i] += plane[i] < edge ? amount : 0;
}

static void raise_to(float *restrict plane, int count, Range range, float exponent,
                     float *restrict powers) {
    float span = range.high - range.low, per_span = 1 / span;
    for (int i = 0; i < count; i++) {
        powers[i] = clip((plane[i] - range.low) * per_span, 1e-12f, 1);
    }
    for (int i = 0; i < count; i++) powers[i] = clip(logarithm(powers[i]) * exponent, -80, 0);
    for (int i = 0; i < count; i++) {
        plane[i] = exponential(powers[i]) * (plane[i] > range.low ? span : 0) + range.low;
    }
}

static void add_noise(float *restrict plane, int count, const float *restrict noise,
                      float deviation, Range limits) {
    for (int i = 0; i < count; i++) plane[i] = limited(plane[i] + noise[i] * deviation, limits);
}

INLINE void saturate_pixels(float *restrict red, float *restrict green, float *restrict blue,
                            int count, Adjustment a, bool shifts) {
    float factor = a.arguments.at[0], shift = a.arguments.at[1], faintest = a.arguments.at[2];
#pragma omp simd
    for (int i = 0; i < count; i++) {
        float r = red[i], g = green[i], b = blue[i];
        float value = at_least(at_least(r, g), b), chroma = value - at_most(at_most(r, g), b);
        float height = at_least(value - a.range.low, 0), scale = factor;
        if (shifts) scale = at_least(factor + shift * (height / at_least(chroma, faintest)), 0);
        scale = at_most(scale, height / at_least(chroma, TINY));
        red[i] = limited(value - (value - r) * scale, a.limits);
        green[i] = limited(value - (value - g) * scale, a.limits);
        blue[i] = limited(value - (value - b) * scale, a.limits);
    }
}

static void saturate(float *red, float *green, float *blue, int count, Adjustment a) {
    if (a.arguments.at[1] == 0) { /* a constant lets the compiler write a loop of its own */
        saturate_pixels(red, green, blue, count, a, false);
    } else {
        saturate_pixels(red, green, blue, count, a, true);
    }
}

static void turn_hue(float *restrict red, float *restrict green, float *restrict blue, int count,
                     float turns, Range limits) {
    for (int i = 0; i < count; i++) {
        float r = red[i], g = green[i], b = blue[i];
        float value = at_least(at_least(r, g), b), least = at_most(at_most(r, g), b);
        float chroma = value - least;
        float not_red = value == g ? b - r + 2 * chroma : r - g + 4 * chroma;
        /* In units in which a sixth of a turn is the chroma, so that nothing is divided. */
        float hue = (value == r ? g - b : not_red) + 6 * turns * chroma, turn = 6 * chroma;
        hue += (hue < 0 ? turn : 0) - (hue > turn ? turn : 0);
        /* A channel is full within a sixth of a turn of its own hue, and least beyond two. */
        float low = limited(least, limits), high = limited(value, limits);
        red[i] = clip(value - 2 * chroma + fabsf(hue - 3 * chroma), low, high);
        green[i] = clip(value + chroma - fabsf(hue - 2 * chroma), low, high);
        blue[i] = clip(value + chroma - fabsf(hue - 4 * chroma), low, high);
    }
}

static void scale_color(float *restrict red, float *restrict green, float *restrict blue, int count,
                        float scale, Range limits) {
    for (int i = 0; i < count; i++) {
        float gray = luma(red[i], green[i], blue[i]);
        red[i] = limited(gray + (red[i] - gray) * scale, limits);
        green[i] = limited(gray + (green[i] - gray) * scale, limits);
        blue[i] = limited(gray + (blue[i] - gray) * scale, limits);
    }
}

static void make_gray(Strip *strip, int channels) {
    float *restrict gray = plane_of(strip, 0);
    const float *restrict green = plane_of(strip, 1), *restrict blue = plane_of(strip, 2);
    int count = pixels_in(strip);
    for (int i = 0, end = strip->channels == 3 ? count : 0; i < end; i++) {
        gray[i] = luma(gray[i], green[i], blue[i]);
    }
    for (int c = 1; c < channels; c++) memcpy(plane_of(strip, c), gray, count * sizeof(float));
    strip->channels = channels;
}

static void shuffle(Strip *strip, const float *order, Strip *copy) {
    size_t bytes = pixels_in(strip) * sizeof(float);
    for (int c = 0; c < strip->channels; c++) memcpy(plane_of(copy, c), plane_of(strip, c), bytes);
    for (int c = 0; c < strip->channels; c++) {
        memcpy(plane_of(strip, c), plane_of(copy, (int)clip(order[c], 0, strip->channels - 1)),
               bytes);
    }
}

/* Within a rectangle, keeps a share of each value and takes the rest from another image. */
static void mix(Strip *strip, const Adjustment *a, Strip *others) {
    const float *at = a->arguments.at, weight = at[1];
    int end = strip->top + strip->rows, per_pixel = strip->width / a->width;
    int top = (int)clip(at[2], strip->top, end), bottom = (int)clip(at[2] + at[4], top, end);
    int left = (int)clip(at[3], 0, a->width), right = (int)clip(at[3] + at[5], left, a->width);
    Image other = per_pixel > 1 ? as_one_channel(a->other) : a->other;
    others->rows = 1;
    others->width = (right - left) * per_pixel;
    for (int y = top; y < bottom; y++) {
        load(others, &other, (int64_t)y * strip->width + left * per_pixel);
        for (int c = 0, count = others->width; c < strip->channels; c++) {
            float *restrict own = row_of(strip, c, y - strip->top) + left * per_pixel;
            const float *restrict theirs = plane_of(others, c);
            if (weight == 0) { /* which also keeps the bits of a mask */
                memcpy(own, theirs, count * sizeof(float));
            } else {
                for (int i = 0; i < count; i++) own[i] = between(theirs[i], own[i], weight);
            }
        }
    }
}

bool treats_values_alike(const Adjustment *a) {
    Code code = a->code;
    return (code == LINEAR && a->arguments.count == 3) || (code >= POSTERIZE && code <= NOISE) ||
           code == MIX;
}

static void adjust_plane(Strip *strip, int c, const Adjustment *a, float *scratch) {
    float *plane = plane_of(strip, c);
    const float *at = a->arguments.at, *curves = a->tables;
    int count = pixels_in(strip), channels = strip->channels;
    switch (a->code) {
    case LINEAR:
        follow_line(plane, count, ((const Line *)at)[c % (a->arguments.count / 3)], a->limits);
        return;
    case NOISE:
        normal_noise(scratch, count, at + 1, first_in(strip) * channels + c, channels);
        add_noise(plane, count, scratch, at[0], a->limits);
        return;
    case GAMMA: raise_to(plane, count, a->range, at[0], scratch); return; /* always in range */
    case POSTERIZE: posterize(plane, count, a->range, at[0]); break;
    case SOLARIZE: solarize(plane, count, a->range, at[0]); break;
    case LIFT: lift(plane, count, at[0], at[1]); break;
    default: follow_curve(plane, count, a->range, curves + c * LEVELS, (int32_t *)scratch);
    }
    limit(plane, count, a->limits);
}

void adjust(Strip *strip, const Adjustment *a, Strip *scratch) {
    float *red = plane_of(strip, 0), *green = plane_of(strip, 1), *blue = plane_of(strip, 2);
    const float *at = a->arguments.at;
    int count = pixels_in(strip);
    switch (a->code) {
    case SATURATE: saturate(red, green, blue, count, *a); break;
    case TURN_HUE: turn_hue(red, green, blue, count, at[0], a->limits); break;
    case COLORFULNESS: scale_color(red, green, blue, count, at[0], a->limits); break;
    case GRAY: make_gray(strip, (int)at[0]); break;
    case SHUFFLE: shuffle(strip, at, scratch); break;
    case MIX: mix(strip, a, scratch); break;
    case ERASE:
    case STROKES: erase(strip, a, scratch->first); break;
    case CLAHE: equalize_by_tiles(strip, a, scratch); break;
    case JPEG: decompress(strip, a); break;
    default:
        for (int c = 0; c < strip->channels; c++) adjust_plane(strip, c, a, scratch->first);
    }
}
