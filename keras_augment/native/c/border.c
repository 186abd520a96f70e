/* Paints a constant border on a strip that has been sampled. */
#include "border.h"

#include <math.h>
#include <string.h>

/* Writes how much of each pixel of a grid falls on a move's input. False if all of every one does.
 */
static bool find_grid_shares(float *restrict share, const Warp *warp, const Strip *strip) {
    const float *restrict across = warp->points.share_x, *restrict down = warp->points.share_y;
    int width = strip->width, partly = 0;
    for (int i = 0; i < width; i++) partly |= across[i] < 1;
    for (int row = 0; row < strip->rows; row++) partly |= down[strip->top + row] < 1;
    for (int row = 0; partly && row < strip->rows; row++) {
        for (int i = 0; i < width; i++) share[row * width + i] = across[i] * down[strip->top + row];
    }
    return partly;
}

INLINE float covered(float value, float share, float fill, bool blends) {
    return blends ? value * share + fill * (1 - share) : share > 0.5f ? value : fill;
}

float fill_for(const Warp *warp, Values fill, int channel) {
    float value = for_channel(fill, channel);
    if (warp->source.type == INT32) {
        int32_t whole = (int32_t)clip(value, INT32_MIN, 0x1.fffffep30f);
        if (warp->has_pairs && channel % 2) whole = -(whole < 0);
        memcpy(&value, &whole, sizeof value);
    }
    return value;
}

static void cover_planes(Warp *warp, Strip *strip, const Move *move, bool blends) {
    float *restrict share = (float *)warp->numbers; /* which the sampler is done with */
    int count = pixels_in(strip);
    if (warp->sampler == PICK_GRID || warp->sampler == FILTER_GRID) {
        if (!find_grid_shares(share, warp, strip)) return;
    } else {
        const float *restrict across = warp->points.share_x, *restrict down = warp->points.share_y;
        for (int i = 0; i < count; i++) share[i] = across[i] * down[i];
    }
    /* Most runs of pixels lie wholly inside, and are passed over. */
    for (int first = 0; first < count; first += 2 * RUN) {
        int end = smaller(first + 2 * RUN, count), partly = 0;
        for (int i = first; i < end; i++) partly |= share[i] < 1;
        for (int c = 0; partly && c < strip->channels; c++) {
            float *restrict plane = plane_of(strip, c), fill = fill_for(warp, move->fill, c);
            for (int i = first; i < end; i++) plane[i] = covered(plane[i], share[i], fill, blends);
        }
    }
}

INLINE void cover_pixel(float *pixel, float share, const float *restrict fills, bool blends) {
    for (int c = 0; c < 3; c++) pixel[c] = covered(pixel[c], share, fills[c], blends);
}

/* For RGB pixels that lie side by side, and so come from a grid. */
static void cover_pixels(Warp *warp, Strip *strip, const Move *move, bool blends) {
    float fills[3];
    for (int c = 0; c < 3; c++) fills[c] = fill_for(warp, move->fill, c);
    const float *restrict across = warp->points.share_x;
    int width = warp->geometry.width;
    int32_t *columns = warp->numbers, count = 0; /* that are not all inside */
    for (int x = 0; x < width; x++) {
        if (across[x] < 1) columns[count++] = x;
    }
    for (int y = 0; y < strip->rows; y++) {
        float *restrict row = row_of(strip, 0, y);
        float down = warp->points.share_y[strip->top + y];
        if (down < 1) {
#pragma omp simd
            for (ptrdiff_t x = 0; x < width; x++) {
                cover_pixel(row + 3 * x, across[x] * down, fills, blends);
            }
        } else {
            for (int i = 0; i < count; i++) {
                cover_pixel(row + 3 * columns[i], across[columns[i]], fills, blends);
            }
        }
    }
}

void cover_border(Warp *warp, Strip *strip, const Move *move) {
    bool blends = warp->geometry.sampling != NEAREST;
    if (strip->channels == warp->source.channels) {
        cover_planes(warp, strip, move, blends);
    } else {
        cover_pixels(warp, strip, move, blends);
    }
}
