/* Pixels in the form that the kernel works on, and the ways into and out of that form. */
#pragma once

#include <stdbool.h>
#include <stdlib.h>

#include "kernel.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "Several bytes are read as one word.");

/* Part of whichever function calls it, so that its constant arguments are folded there. */
#define INLINE static inline __attribute__((always_inline))

/* About how many pixels are worked on at a time. Three planes of them stay in the L1 cache. */
enum { STRIP_PIXELS = 1024 };

enum { CACHE_LINE = 64 }; /* bytes */

/* Consecutive rows of an image, with a plane of floats for each channel. Where nothing tells the
 * channels apart, they stay side by side in one plane, as those of `as_one_channel` do. */
typedef struct {
    float *first;
    size_t stride; /* from one plane to the next, which leaves a vector to spare */
    int top, rows, width, channels;
} Strip;

/* Scratch memory that grows when it has to, and serves one image after another. */
typedef struct {
    void *data;
    size_t bytes;
} Buffer;

/* Some of an instruction's arguments. */
typedef struct {
    const float *at;
    int64_t count;
} Values;

typedef struct {
    float low, high;
} Range;

/* Of values that are one for all channels, or one for each. */
INLINE float for_channel(Values values, int channel) {
    return values.at[channel < values.count ? channel : 0];
}

/* Takes a count, and that many values, off the front. Gives none if they are not there. */
INLINE Values take_list(Values *rest) {
    if (!(rest->count > 1 && rest->at[0] >= 1 && rest->at[0] < rest->count)) return (Values){0};
    Values list = {rest->at + 1, (int64_t)rest->at[0]};
    *rest = (Values){list.at + list.count, rest->count - 1 - list.count};
    return list;
}

/* These three turn NaN into a bound, so their results are safe to convert to integers. */
INLINE float at_least(float value, float low) { return value > low ? value : low; }
INLINE float at_most(float value, float high) { return value < high ? value : high; }
INLINE float clip(float value, float low, float high) {
    return at_most(at_least(value, low), high);
}

/* Unlike `clip`, this lets NaN through, as the layers do. */
INLINE float limited(float value, Range limits) {
    value = value < limits.low ? limits.low : value;
    return value > limits.high ? limits.high : value;
}

INLINE int smaller(int a, int b) { return a < b ? a : b; }
INLINE int larger(int a, int b) { return a > b ? a : b; }
INLINE size_t rounded_up(size_t count, size_t step) { return (count + step - 1) / step * step; }

INLINE float between(float first, float second, float weight) {
    return first + (second - first) * weight;
}

/* The pixel that shows at `place` when a side is mirrored about its outermost pixels. */
INLINE int reflected(int place, int side) {
    int period = larger(2 * side - 2, 1), within = abs(place) % period;
    return smaller(within, period - within);
}

INLINE float *plane_of(const Strip *strip, int channel) {
    return strip->first + channel * strip->stride;
}
INLINE float *row_of(const Strip *strip, int channel, int row) {
    return plane_of(strip, channel) + (size_t)row * strip->width;
}
INLINE int pixels_in(const Strip *strip) { return strip->rows * strip->width; }
INLINE int64_t first_in(const Strip *strip) { return (int64_t)strip->top * strip->width; }

/* The two pixels around a position from 0 to `side`. The one after the last is the first. */
INLINE int32_t pixel_before(float position, int side) {
    return (int32_t)position < side - 1 ? (int32_t)position : side - 1;
}
INLINE int32_t pixel_after(int32_t before, int side) { return before + 1 < side ? before + 1 : 0; }

INLINE int rows_per_strip(int width) { return width < STRIP_PIXELS ? STRIP_PIXELS / width : 1; }

INLINE size_t bytes_per_value(Type type) {
    return type == UINT8 ? 1 : type <= INT16 ? 2 : type == INT64 ? 8 : 4;
}
INLINE size_t bytes_per_pixel(const Image *image) {
    return image->channels * bytes_per_value(image->type);
}
INLINE size_t bytes_in(const Image *image) {
    return (size_t)image->height * image->width * bytes_per_pixel(image);
}

/* The same values, as a gray image that is wider. */
INLINE Image as_one_channel(Image image) {
    return (Image){image.data, image.height, image.width * image.channels, 1, image.type};
}

/* Room for `floats` values, or NULL. Whatever the buffer held may be lost. */
void *reserve(Buffer *buffer, size_t floats);

/* Points `strip`, whose shape is set, into `buffer`. There is room for at least three planes, since
 * gray may become RGB. False if memory ran out. */
bool lay_out(Strip *strip, Buffer *buffer);

/* Pixels are numbered row by row, from 0. */
INLINE void *pixel_at(const Image *image, int64_t number) {
    return (char *)image->data + (size_t)number * bytes_per_pixel(image);
}

/* Has memory deliver these bytes to the cache while the arithmetic goes on. */
INLINE void prefetch(const char *data, size_t bytes) {
    for (size_t i = 0; i < bytes; i += CACHE_LINE) __builtin_prefetch(data + i, 0, 2);
}

/* Fills a strip with the pixels from number `first` on. */
void load(Strip *strip, const Image *image, int64_t first);

/* Fills a strip from its rows of an image of bytes, through a table with a plane for each channel.
 */
void look_up(Strip *strip, const Image *image, const Strip *table);

/* Swaps left and right. */
void mirror(Strip *strip);

/* Copies a strip's rows of pixels of one or three bytes, and swaps left and right. */
void mirror_bytes(char *out, const char *in, const Strip *strip, size_t pixel_bytes);

/* Clips values in place. */
void limit(float *values, size_t count, Range limits);

/* Writes a strip to its rows of an image. */
void store(const Strip *strip, const Image *image);

/* Copies to memory that will not be read soon. Other threads see it after `finish_writing`. */
void write_past_cache(char *out, const char *in, size_t bytes);
void finish_writing(void);

/* Fills a strip with the pixels that have the given numbers. */
void fetch(Strip *strip, const Image *image, const int32_t *numbers);
