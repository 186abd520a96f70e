/* Sharpening, blurring and edges, as layers/filters.py, blurs.py and channels.py define them. */
#include "neighbours.h"

#include <math.h>
#include <string.h>

enum { LARGEST_RADIUS = 64, LARGEST_MEDIAN_RADIUS = 3 };

static const float NEGLIGIBLE = 1e-7f; /* a weight that float32 would round away */

bool find_radius(Neighbours *n) {
    const float *at = n->filter.arguments.at;
    int64_t count = n->filter.arguments.count;
    if (count < 1) return false;
    switch (n->filter.code) {
    case BLUR:
        if (count > LARGEST_RADIUS + 1) return false;
        for (n->radius = count - 1; n->radius > 0 && at[n->radius] < NEGLIGIBLE;) n->radius--;
        return true;
    case STREAK:
        n->radius = 1;
        for (int64_t i = 0; i < count; i++) {
            if (!(fabsf(at[i]) < LARGEST_RADIUS)) return false;
            n->radius = larger((int)fabsf(at[i]) + 1, n->radius);
        }
        return count % 2 == 0;
    case MEDIAN:
        n->radius = (int)clip(at[0], 0, LARGEST_MEDIAN_RADIUS);
        for (int64_t i = 1, side = 2 * n->radius + 1; i < count; i++) {
            if (!(at[i] >= 0 && at[i] < side * side)) return false;
        }
        return count % 2 == 1;
    default: n->radius = 1; return count == 1;
    }
}

bool lay_out_margins(Neighbours *n, Buffer *buffer, int channels) {
    int radius = n->radius, side = 2 * radius + 1;
    int left = rounded_up(radius, VECTOR); /* so that the image's rows start with a vector */
    n->channels = channels;
    n->pitch = left + rounded_up(n->filter.width + radius, VECTOR) + VECTOR;
    n->stride = n->pitch * (n->filter.height + 2 * radius);
    size_t pixels = channels * n->stride + MEDIAN_RUN;
    size_t scratch = n->filter.code == MEDIAN ? side * side * MEDIAN_RUN : n->pitch + side * side;
    scratch = rounded_up(scratch, VECTOR);
    float *floats = reserve(buffer, pixels + scratch + side * side * sizeof(Term) / sizeof(float));
    if (!floats) return false;
    n->corner = floats + radius * n->pitch + left;
    n->scratch = floats + pixels;
    n->terms = (Term *)(n->scratch + scratch);
    return true;
}

void copy_between_margins(const Strip *strip, void *neighbours) {
    const Neighbours *n = neighbours;
    bool repeats = n->filter.code == MEDIAN; /* the outermost pixel, as OpenCV's does */
    for (int c = 0, width = strip->width; c < strip->channels; c++) {
        for (int row = 0; row < strip->rows; row++) {
            float *out = margined_row(n, c, strip->top + row);
            const float *in = row_of(strip, c, row);
            memcpy(out, in, width * sizeof(float));
            for (int x = 1; x <= n->radius; x++) {
                int inward = repeats ? 0 : x < width ? x : reflected(x, width);
                out[-x] = in[inward];
                out[width - 1 + x] = in[width - 1 - inward];
            }
        }
    }
}

/* Spreads each of a streak's samples over the four pixels around it, and lists those that got any.
 */
static void find_streak_terms(Neighbours *n) {
    Values shifts = n->filter.arguments;
    int radius = n->radius, side = 2 * radius + 1;
    float *weights = memset(n->scratch, 0, side * side * sizeof(float)), each = 2.0f / shifts.count;
    for (const float *shift = shifts.at; shift < shifts.at + shifts.count; shift += 2) {
        float left = floorf(shift[0]), top = floorf(shift[1]);
        float across = shift[0] - left, down = shift[1] - top;
        float *square = weights + ((int)top + radius) * side + (int)left + radius;
        square[0] += (1 - down) * (1 - across) * each;
        square[1] += (1 - down) * across * each;
        square[side] += down * (1 - across) * each;
        square[side + 1] += down * across * each;
    }
    n->term_count = 0;
    for (int i = 0; i < side * side; i++) {
        const float *row = margined_row(n, 0, i / side - radius) + i % side - radius;
        if (weights[i] > 0) n->terms[n->term_count++] = (Term){row, weights[i]};
    }
}

void fill_margins(Neighbours *n) {
    int height = n->filter.height, radius = n->radius;
    size_t bytes = (n->filter.width + 2 * radius) * sizeof(float);
    for (int c = 0; c < n->channels; c++) {
        for (int y = 1; y <= radius; y++) {
            int inward = n->filter.code == MEDIAN ? 0 : reflected(y, height), last = height - 1;
            memcpy(margined_row(n, c, -y) - radius, margined_row(n, c, inward) - radius, bytes);
            memcpy(margined_row(n, c, last + y) - radius,
                   margined_row(n, c, last - inward) - radius, bytes);
        }
    }
    if (n->filter.code == STREAK) find_streak_terms(n);
    if (n->filter.code == MEDIAN) narrow_to_bytes(n);
}

static void blur_row(float *out, Neighbours *n, const float *row) {
    int radius = n->radius, side = 2 * radius + 1, width = n->filter.width;
    int margin = rounded_up(radius, VECTOR);
    for (int k = 0; k < side; k++) {
        float weight = n->filter.arguments.at[abs(k - radius)];
        n->terms[k] = (Term){row + (k - radius) * n->pitch - margin, weight};
    }
    add_up(n->scratch, margin + width + radius, n->terms, side);
    for (int k = 0; k < side; k++) n->terms[k].row = n->scratch + margin + k - radius;
    add_up(out, width, n->terms, side);
}

static void streak_row(float *out, Neighbours *n, const float *row) {
    ptrdiff_t distance = row - n->corner;
    for (int k = 0; k < n->term_count; k++) n->terms[k].row += distance;
    add_up(out, n->filter.width, n->terms, n->term_count);
    for (int k = 0; k < n->term_count; k++) n->terms[k].row -= distance;
}

/* The outermost pixels stay as they are. */
static void sharpen_row(float *restrict out, const Neighbours *n, const float *restrict row,
                        int y) {
    int width = n->filter.width;
    float *restrict sums = n->scratch + 1, scale = n->filter.arguments.at[0];
    const float *above = row - n->pitch, *below = row + n->pitch;
    for (int x = -1; x <= width; x++) sums[x] = above[x] + row[x] + below[x];
    for (int x = 0; x < width; x++) {
        float smooth = (sums[x - 1] + sums[x] + sums[x + 1] + 4 * row[x]) * (1.0f / 13);
        out[x] = between(smooth, row[x], scale);
    }
    if (y == 0 || y == n->filter.height - 1) memcpy(out, row, width * sizeof(float));
    out[0] = row[0];
    out[width - 1] = row[width - 1];
}

/* Without a row for the change `across`, `down` gets the size of both changes. */
static void sobel_row(float *restrict down, float *restrict across, const Neighbours *n,
                      const float *restrict row) {
    const float *above = row - n->pitch, *below = row + n->pitch;
    for (int x = 0, width = n->filter.width; x < width; x++) {
        float left = above[x - 1] + 2 * row[x - 1] + below[x - 1];
        float dx = above[x + 1] + 2 * row[x + 1] + below[x + 1] - left;
        float dy = (below[x - 1] - above[x - 1]) + 2 * (below[x] - above[x]) +
                   (below[x + 1] - above[x + 1]);
        if (across) across[x] = dx;
        down[x] = across ? dy : sqrtf(limited(dy * dy + dx * dx, (Range){1e-20f, INFINITY}));
    }
}

void filter_strip(Neighbours *n, Strip *strip) {
    int outputs = strip->channels / n->channels; /* of each channel */
    for (int c = 0; c < n->channels; c++) {
        for (int row = 0, y = strip->top; row < strip->rows; row++, y++) {
            float *out = row_of(strip, c * outputs, row), *in = margined_row(n, c, y);
            switch (n->filter.code) {
            case BLUR: blur_row(out, n, in); break;
            case STREAK: streak_row(out, n, in); break;
            case MEDIAN: median_row(out, n, c, y); break;
            case SHARPEN: sharpen_row(out, n, in, y); break;
            default: sobel_row(out, outputs == 2 ? out + strip->stride : NULL, n, in);
            }
        }
        limit(plane_of(strip, c * outputs), pixels_in(strip), n->filter.limits);
    }
}
