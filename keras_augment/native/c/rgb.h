/* Takes RGB pixels apart and joins them, eight at a time. A compiler's own way moves values between
 * the halves of its vectors, which is several times as slow. Each half has four pixels here. */
#pragma once

#include "vectors.h"

/* Of twelve bytes in each half, every third as a word. Byte 32 is a zero. */
#define WORD_OF(byte) byte, 32, 32, 32
#define WORDS_OF(first) WORD_OF(first), WORD_OF(first + 3), WORD_OF(first + 6), WORD_OF(first + 9)
#define CHANNEL_OF(bytes, c) (Integers) SHUFFLED(bytes, (Bytes){0}, WORDS_OF(c), WORDS_OF(20 + c))

/* The high half is read from four bytes before its pixels, so that it ends where they do. */
INLINE void split_rgb_bytes(Vector rgb[3], const uint8_t *in) {
    Vector both;
    read_halves(&both, in, in + 8);
    rgb[0] = __builtin_convertvector(CHANNEL_OF((Bytes)both, 0), Vector);
    rgb[1] = __builtin_convertvector(CHANNEL_OF((Bytes)both, 1), Vector);
    rgb[2] = __builtin_convertvector(CHANNEL_OF((Bytes)both, 2), Vector);
}

#define RGB_OF(word) word, word + 1, word + 2
#define PACKED(first)                                                                              \
    RGB_OF(first), RGB_OF(first + 4), RGB_OF(first + 8), RGB_OF(first + 12), first, first, first,  \
        first

/* From a word for each pixel. It writes four bytes too many. */
INLINE void join_rgb_bytes(uint8_t *out, const Bytes *words) {
    Vector both = (Vector)SHUFFLED(*words, *words, PACKED(0), PACKED(16));
    write_halves(out, out + 12, &both);
}

INLINE void split_rgb_floats(Vector rgb[3], const float *in) {
    Vector rgbr, gbrg, brgb;
    read_halves(&rgbr, in, in + 12);
    read_halves(&gbrg, in + 4, in + 16);
    read_halves(&brgb, in + 8, in + 20);
    Vector rgrg = PAIRS(gbrg, 2, 3, brgb, 1, 2), gbgb = PAIRS(rgbr, 1, 2, gbrg, 0, 1);
    rgb[0] = PAIRS(rgbr, 0, 3, rgrg, 0, 2);
    rgb[1] = PAIRS(gbgb, 0, 2, rgrg, 1, 3);
    rgb[2] = PAIRS(gbgb, 1, 3, brgb, 0, 3);
}

INLINE void join_rgb_floats(float *out, const Vector rgb[3]) {
    Vector rrgg = PAIRS(rgb[0], 0, 2, rgb[1], 0, 2), ggbb = PAIRS(rgb[1], 1, 3, rgb[2], 1, 3);
    Vector bbrr = PAIRS(rgb[2], 0, 2, rgb[0], 1, 3);
    Vector rgbr = PAIRS(rrgg, 0, 2, bbrr, 0, 2), gbrg = PAIRS(ggbb, 0, 2, rrgg, 1, 3);
    Vector brgb = PAIRS(bbrr, 1, 3, ggbb, 1, 3);
    write_halves(out, out + 12, &rgbr);
    write_halves(out + 4, out + 16, &gbrg);
    write_halves(out + 8, out + 20, &brgb);
}
