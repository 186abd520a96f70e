/* Means, extremes and histograms of a whole image, and the adjustments that follow from them. */
#include <math.h>

#include "color.h"

/* A compiler may not reorder a sum of floats, so these loops keep many running results side by
 * side. Their number is fixed, which makes the outcome the same on every processor. */
enum { LANES = 32, VALUES_PER_SUM = 4096 };

enum { TALLIES = 4 };

INLINE float term(float value, float centre, bool squared) {
    return squared ? (value - centre) * (value - centre) : value - centre;
}

INLINE double mean_of_terms(const float *plane, int count, float centre, bool squared) {
    double total = 0;
    int i = 0;
    while (count - i >= LANES) { /* in short sums, since floats lose digits in long ones */
        float lanes[LANES] = {0};
        for (int n = 0; n < VALUES_PER_SUM && count - i >= LANES; n += LANES, i += LANES) {
#pragma omp simd
            for (int k = 0; k < LANES; k++) lanes[k] += term(plane[i + k], centre, squared);
        }
        for (int k = 0; k < 16; k++) lanes[k] += lanes[k + 16];
        for (int k = 0; k < 4; k++) total += lanes[k] + lanes[k + 4] + lanes[k + 8] + lanes[k + 12];
    }
    for (; i < count; i++) total += term(plane[i], centre, squared);
    return total / count;
}

/* Summing differences from the first value makes the mean of a flat image exact. */
static double mean(const float *plane, int count) {
    return plane[0] + mean_of_terms(plane, count, plane[0], false);
}

static double variance(const float *plane, int count, float centre) {
    return mean_of_terms(plane, count, centre, true);
}

static Range extremes(const float *plane, int count) {
    float least[LANES], most[LANES];
    for (int k = 0; k < LANES; k++) least[k] = most[k] = plane[count - 1 - k % count];
    for (int i = 0; count - i >= LANES; i += LANES) {
#pragma omp simd
        for (int k = 0; k < LANES; k++) {
            least[k] = at_most(plane[i + k], least[k]);
            most[k] = at_least(plane[i + k], most[k]);
        }
    }
    Range found = {least[0], most[0]};
    for (int k = 1; k < LANES; k++) {
        found = (Range){at_most(least[k], found.low), at_least(most[k], found.high)};
    }
    return found;
}

/* Neighbours often have one level, and would each wait for the last one's count. So they take
 * turns at several tallies. */
static void count_levels(int32_t *counts, const float *plane, int count, Range range) {
    int32_t places[STRIP_PIXELS], tallies[TALLIES * LEVELS] = {0};
    for (int length; count > 0; count -= length, plane += length) {
        length = smaller(count, STRIP_PIXELS);
        for (int i = 0; i < length; i++) {
            places[i] = as_level(plane[i], range) + (i & (TALLIES - 1)) * LEVELS;
        }
#pragma GCC unroll 4
        for (int i = 0; i < length; i++) tallies[places[i]]++;
    }
    for (int level = 0; level < LEVELS; level++) {
        counts[level] = 0;
        for (int k = 0; k < TALLIES; k++) counts[level] += tallies[k * LEVELS + level];
    }
}

static void equalizing_curve(float *curve, const int32_t *counts, int count, Range range) {
    int32_t brightest = LEVELS - 1;
    while (counts[brightest] == 0) brightest--;
    int64_t step = (count - counts[brightest]) / 255, darker = 0;
    for (int level = 0; level < LEVELS; darker += counts[level++]) {
        int64_t flattened = step ? (step / 2 + darker) / step : level;
        curve[level] = from_level(flattened < 255 ? (int32_t)flattened : 255, range);
    }
}

static void contrasting(Line *lines, const Strip *image, float scale, bool about_gray) {
    for (int c = 0; c < image->channels; c++) {
        float centre = mean(plane_of(image, c), pixels_in(image));
        lines[c] = (Line){centre, scale, centre};
    }
    if (about_gray && image->channels == 3) {
        float gray = 0;
        for (int c = 0; c < 3; c++) gray += lines[c].centre * LUMA[c];
        lines[0] = lines[1] = lines[2] = (Line){gray, scale, gray};
    }
}

static void standardizing(Line *lines, const Strip *image) {
    int count = pixels_in(image), channels = image->channels;
    double means = 0, variances = 0;
    for (int c = 0; c < channels; c++) means += mean(plane_of(image, c), count);
    float centre = means / channels;
    for (int c = 0; c < channels; c++) variances += variance(plane_of(image, c), count, centre);
    float least = 1 / ((float)count * channels); /* keeps flat images finite */
    float gain = 1 / sqrtf(at_least(variances / channels, least));
    for (int c = 0; c < channels; c++) lines[c] = (Line){centre, gain, 0};
}

static void stretching(Line *lines, const Strip *image, Range range) {
    float span = range.high - range.low;
    for (int c = 0; c < image->channels; c++) {
        Range found = extremes(plane_of(image, c), pixels_in(image));
        if (found.high - found.low < 1e-5f * span) found = range; /* rounding is no contrast */
        lines[c] = (Line){found.low, span / (found.high - found.low), range.low};
    }
}

bool measure(const Strip *image, Adjustment *a, Buffer *buffer) {
    float *found = reserve(buffer, (size_t)image->channels * LEVELS);
    if (!found) return false;
    if (a->code == EQUALIZE) {
        for (size_t c = 0; c < (size_t)image->channels; c++) {
            int32_t counts[LEVELS];
            count_levels(counts, plane_of(image, c), pixels_in(image), a->range);
            equalizing_curve(found + c * LEVELS, counts, pixels_in(image), a->range);
        }
        a->tables = found;
        return true;
    }
    if (a->code == STANDARDIZE) {
        standardizing((Line *)found, image);
    } else if (a->code == STRETCH) {
        stretching((Line *)found, image, a->range);
    } else {
        contrasting((Line *)found, image, a->arguments.at[0], a->code == GRAY_CONTRAST);
    }
    a->code = LINEAR;
    a->arguments = (Values){found, 3 * image->channels};
    return true;
}

bool measure_bytes(const Image *image, Adjustment *a, Buffer *buffer) {
    /* The padding keeps tallies from lying 4 KB apart, which a processor takes for one address. */
    int32_t tallies[BYTE_TALLIES][LEVELS + 16] = {0};
    const uint8_t *bytes = image->data;
    size_t left = bytes_in(image), channels = image->channels;
    for (; left >= BYTE_TALLIES; left -= BYTE_TALLIES, bytes += BYTE_TALLIES) {
#pragma GCC unroll 12
        for (int k = 0; k < BYTE_TALLIES; k++) tallies[k][bytes[k]]++;
    }
    for (size_t k = 0; k < left; k++) tallies[k][bytes[k]]++;

    float *curves = reserve(buffer, channels * LEVELS);
    for (size_t c = 0; curves && c < channels; c++) {
        int32_t counts[LEVELS] = {0};
        for (int byte = 0; byte < LEVELS; byte++) {
            int32_t *count = &counts[as_level(byte, a->range)];
            for (size_t k = c; k < BYTE_TALLIES; k += channels) *count += tallies[k][byte];
        }
        equalizing_curve(curves + c * LEVELS, counts, image->height * image->width, a->range);
    }
    a->tables = curves;
    return curves;
}
