/* Resizes with taps.
 *
 * A sum across a row cannot be vectorized, since each output has taps of its own. So eight rows are
 * transposed, and each becomes one lane of a vector. Transposing them back parts the channels too.
 */
#include "resize.h"

#include <string.h>

/* The values of a row that the taps read, up to a whole number of vectors. */
static size_t values_read(const Resize *resize, const Image *source) {
    size_t pixels = resize->columns.last - resize->columns.first + 1;
    return rounded_up(pixels * source->channels, 2 * VECTOR);
}

bool prepare_resize(Resize *r, Buffer *buffer, const Image *source) {
    r->slots = (r->rows.count + VECTOR - 2) / VECTOR + 1;
    r->pitch = (size_t)r->columns.length * source->channels + VECTOR;
    size_t bands = r->slots * VECTOR * r->pitch, rows = VECTOR * values_read(r, source);
    size_t blended = VECTOR * VECTOR * source->channels;
    size_t terms = r->rows.count * sizeof(Term) / sizeof(float);
    if (!(r->bands = reserve(buffer, bands + 2 * rows + blended + terms + r->slots))) return false;
    r->loaded = r->bands + bands;
    r->turned = (Vector *)(r->loaded + rows);
    r->blended = r->turned + rows / VECTOR;
    r->terms = (Term *)(r->blended + blended / VECTOR);
    r->band_in_slot = (int32_t *)(r->terms + r->rows.count);
    memset(r->band_in_slot, -1, r->slots * sizeof(int32_t));
    return true;
}

INLINE void turn_bytes(Vector *out, const uint8_t *rows, size_t pitch, size_t count) {
    for (size_t i = 0; i < count; i += 16) {
        Vector words[4];
        read_columns(words, rows + i, pitch);
#pragma GCC unroll 16
        for (int byte = 0; byte < 16; byte++) {
            Integers levels = (Integers)words[byte / 4] >> byte % 4 * 8 & 255;
            out[i + byte] = __builtin_convertvector(levels, Vector);
        }
    }
}

INLINE void turn_floats(Vector *out, const float *rows, size_t pitch, size_t count) {
    for (size_t i = 0; i < count; i += 4) {
        Vector columns[4];
        read_columns(columns, rows + i, pitch);
#pragma GCC unroll 4
        for (int k = 0; k < 4; k++) out[i + k] = columns[k];
    }
}

/* Transposes the eight rows from `top` on into `turned`. */
static void turn(Resize *r, const Image *source, int top) {
    size_t count = values_read(r, source), size = bytes_per_value(source->type);
    size_t pitch = source->width * bytes_per_pixel(source);
    size_t start = top * pitch + r->columns.first * bytes_per_pixel(source);
    const char *rows = (const char *)source->data + start;
    bool is_inside = start + (VECTOR - 1) * pitch + count * size <= bytes_in(source);
    if (is_inside && source->type == UINT8) {
        turn_bytes(r->turned, (const uint8_t *)rows, pitch, count);
        return;
    }
    if (!is_inside || source->type != FLOAT32) {
        Image values = as_one_channel(*source);
        int length = (r->columns.last - r->columns.first + 1) * source->channels;
        memset(r->loaded, 0, VECTOR * count * sizeof(float));
        for (int row = 0; row < VECTOR && top + row < source->height; row++) {
            Strip strip = {r->loaded + row * count, .rows = 1, .width = length, .channels = 1};
            load(&strip, &values, (start + row * pitch) / size);
        }
        rows = (const char *)r->loaded;
        pitch = count * sizeof(float);
    }
    turn_floats(r->turned, (const float *)rows, pitch, count);
}

/* Makes `together` channels of output column `x`, from `channel` on. */
INLINE void blend_column(Vector *out, const Resize *r, int x, int channels, int channel,
                         int together) {
    const Taps *taps = &r->columns;
    const Vector *in = r->turned + (size_t)(taps->start[x] - taps->first) * channels + channel;
    const float *weight = taps->weight + x;
    Vector sums[3];
    if (taps->blends) { /* which keeps flat areas exactly flat */
#pragma GCC unroll 3
        for (int c = 0; c < together; c++) {
            sums[c] = in[c] + (in[channels + c] - in[c]) * weight[taps->length];
        }
    } else {
#pragma GCC unroll 3
        for (int c = 0; c < together; c++) sums[c] = in[c] * *weight;
        for (int k = 1; k < taps->count; k++) {
            in += channels;
            weight += taps->length;
#pragma GCC unroll 3
            for (int c = 0; c < together; c++) sums[c] += in[c] * *weight;
        }
    }
#pragma GCC unroll 3
    for (int c = 0; c < together; c++) out[channel + c] = sums[c];
}

/* Writes eight of the blended vectors, which lie `step` apart, as columns of a band. */
INLINE void turn_back(float *corner, size_t pitch, const Vector *blended, size_t step) {
#pragma GCC unroll 2
    for (int x = 0; x < VECTOR; x += 4, blended += 4 * step) {
        Vector columns[4] = {blended[0], blended[step], blended[2 * step], blended[3 * step]};
        write_columns(corner + x, pitch * sizeof(float), columns);
    }
}

INLINE void blend_across(float *band, Resize r, int channels, bool side_by_side) {
    for (size_t left = 0; left < (size_t)r.columns.length; left += VECTOR) {
        for (int x = 0; x < VECTOR; x++) {
            Vector *out = r.blended + x * channels;
            int c = 0;
            for (; c + 3 <= channels; c += 3) blend_column(out, &r, left + x, channels, c, 3);
            for (; c < channels; c++) blend_column(out, &r, left + x, channels, c, 1);
        }
        for (size_t c = 0; c < (size_t)channels; c++) {
            if (side_by_side) {
                turn_back(band + left * channels + c * VECTOR, r.pitch, r.blended + c * VECTOR, 1);
            } else {
                turn_back(band + c * r.columns.length + left, r.pitch, r.blended + c, channels);
            }
        }
    }
}

static void make_band(float *band, const Resize *r, int channels, bool side_by_side) {
    if (channels == 3) { /* a constant lets the compiler write a loop of its own */
        blend_across(band, *r, 3, side_by_side);
    } else {
        blend_across(band, *r, channels, side_by_side);
    }
    for (int row = 0; row < VECTOR; row++)
        limit(band + row * r->pitch, r->pitch - VECTOR, r->limits);
}

/* Row `y` of the source, resized across. */
static const float *resized_row(Resize *r, const Image *source, int y, bool side_by_side) {
    int number = (y - r->rows.first) / VECTOR, row = (y - r->rows.first) % VECTOR;
    int slot = number % r->slots;
    float *band = r->bands + slot * VECTOR * r->pitch;
    if (r->band_in_slot[slot] != number) {
        r->band_in_slot[slot] = number;
        turn(r, source, y - row);
        make_band(band, r, source->channels, side_by_side);
    }
    return band + row * r->pitch;
}

static void blend_down(float *restrict out, int length, const Term *terms) {
    const float *restrict upper = terms[0].row, *restrict lower = terms[1].row;
    float weight = terms[1].weight;
    for (int i = 0; i < length; i++) out[i] = between(upper[i], lower[i], weight);
}

void resize_strip(Resize *r, Strip *strip, const Image *source) {
    const Taps *rows = &r->rows;
    for (int row = 0; row < strip->rows; row++) {
        int y = strip->top + row, count = 0;
        for (int k = 0; k < rows->count; k++) {
            float weight = rows->weight[(size_t)k * rows->length + y];
            if (weight == 0 && k > 0 && !rows->blends) continue;
            bool side_by_side = strip->channels != source->channels;
            r->terms[count++] =
                (Term){resized_row(r, source, rows->start[y] + k, side_by_side), weight};
        }
        for (int c = 0; c < strip->channels; c++) {
            if (rows->blends) {
                blend_down(row_of(strip, c, row), strip->width, r->terms);
            } else {
                add_up(row_of(strip, c, row), strip->width, r->terms, count);
            }
            for (int k = 0; k < count; k++) r->terms[k].row += r->columns.length;
        }
    }
    for (int c = 0; c < strip->channels; c++)
        limit(plane_of(strip, c), pixels_in(strip), r->limits);
}
