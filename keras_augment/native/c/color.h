/* Changes to the values of pixels. The layers of the same names, in Python, define them. */
#pragma once

#include "pixels.h"

enum { LEVELS = 256 };

/* A colour instruction. `script.Colors` says what its arguments are. */
typedef struct {
    Code code;
    Range limits; /* that the result is clipped to */
    Range range;  /* from black to white */
    Values arguments;
    union { /* what was found out about the image beforehand */
        const void *tables;
        Image other;
        float squared_radius;
    };
    int height, width; /* of the whole image */
} Adjustment;

/* The arguments of LINEAR are these: for all channels, or for each. */
typedef struct {
    float centre, gain, offset;
} Line;

static const float LUMA[3] = {0.2989f, 0.5870f, 0.1140f};

INLINE int32_t as_level(float value, Range range) {
    return (int32_t)clip((value - range.low) * (255 / (range.high - range.low)) + 0.5f, 0, 255);
}

INLINE float from_level(int32_t level, Range range) {
    return level * ((range.high - range.low) / 255) + range.low;
}

/* The luma of Pillow and of JPEG. */
INLINE int32_t luma_level(int32_t red, int32_t green, int32_t blue) {
    return (19595 * red + 38470 * green + 7471 * blue + 32768) >> 16;
}

/* Whether each value's result depends on nothing but that value and its channel. */
INLINE bool is_a_curve(Code code) {
    return code == LINEAR || (code >= POSTERIZE && code <= GAMMA) || code == EQUALIZE;
}

/* color.c: whether it can change channels that lie side by side in one plane. */
bool treats_values_alike(const Adjustment *adjustment);

/* color.c: changes a strip in place. `scratch` has the same shape. */
void adjust(Strip *strip, const Adjustment *adjustment, Strip *scratch);

/* noise.c: a key is two floats, each with 16 of its bits. `place` counts the image's values, with
 * channels side by side, up to the first one here, and `step` is the number of channels. */
void uniform_noise(float *out, int count, const float *key, uint32_t place, int step, Range range);
void normal_noise(float *out, int count, const float *key, uint32_t place, int step);

/* erase.c: `prepare_hole` is false if the arguments describe none. */
bool prepare_hole(Adjustment *adjustment);
void erase(Strip *strip, const Adjustment *adjustment, float *scratch);

/* These look at a whole image, and leave in `buffer` what it takes to adjust its strips. They
 * return false if memory ran out. In statistics.c, all but EQUALIZE become LINEAR. */
bool measure(const Strip *image, Adjustment *adjustment, Buffer *buffer);
bool measure_tiles(const Strip *image, Adjustment *adjustment, Buffer *buffer); /* clahe.c */
bool compress(const Strip *image, Adjustment *adjustment, Buffer *buffer);      /* jpeg.c */

/* Does what `measure` does for EQUALIZE, straight from bytes. They take turns at this many
 * tallies, so the number of channels must divide it. */
enum { BYTE_TALLIES = 12 };
bool measure_bytes(const Image *image, Adjustment *adjustment, Buffer *buffer);

void equalize_by_tiles(Strip *strip, const Adjustment *adjustment, Strip *scratch); /* clahe.c */
void decompress(Strip *strip, const Adjustment *adjustment);                        /* jpeg.c */
