/* The very noise that `Rng` in engine/keys.py draws. */
#include <math.h>

#include "color.h"
#include "powers.h"

static const uint32_t GOLDEN = 0x9E3779B9;

/* Where the hash's input starts. It grows by GOLDEN with each place. */
static uint32_t counter_at(const float *key, uint32_t place) {
    uint32_t high = clip(key[0], 0, 65535), low = clip(key[1], 0, 65535);
    return (high << 16 | low) + place * GOLDEN;
}

INLINE int32_t random_bits(uint32_t x) {
    x = (x ^ x >> 16) * 0x85EBCA6B;
    x = (x ^ x >> 13) * 0xC2B2AE35;
    return (x ^ x >> 16) & 0x7FFFFFFF;
}

void uniform_noise(float *restrict out, int count, const float *key, uint32_t place, int step,
                   Range range) {
    uint32_t counter = counter_at(key, place);
    for (int i = 0; i < count; i++, counter += step * GOLDEN) {
        float fraction = (random_bits(counter) >> 7) / 16777215.0f;
        out[i] = clip(range.low + (range.high - range.low) * fraction, range.low, range.high);
    }
}

/* The inverse of erf is x times one of two polynomials. The coefficients are from Mike Giles,
 * "Approximating the erfinv function" (2010). */
static const float CENTRE[] = {2.81022636e-08f,  3.43273939e-07f, -3.5233877e-06f,
                               -4.39150654e-06f, 0.00021858087f,  -0.00125372503f,
                               -0.00417768164f,  0.246640727f,    1.50140941f};
static const float TAILS[] = {-0.000200214257f, 0.000100950558f, 0.00134934322f,
                              -0.00367342844f,  0.00573950773f,  -0.0076224613f,
                              0.00943887047f,   1.00167406f,     2.83297682f};
static const float FIRST_IN_TAILS = 5;

/* In pairs of terms, which need not wait for each other. */
INLINE float polynomial(const float *coefficients, float at) {
    const float *k = coefficients;
    float square = at * at, fourth = square * square;
    float high = (k[1] * at + k[2]) * square + (k[3] * at + k[4]) + k[0] * fourth;
    return high * fourth + ((k[5] * at + k[6]) * square + (k[7] * at + k[8]));
}

/* In short loops, since the processor cannot look far enough ahead to overlap long ones. */
void normal_noise(float *restrict out, int count, const float *key, uint32_t place, int step) {
    enum { RUN = 64 };
    uint32_t counter = counter_at(key, place);
    for (int length; count > 0; count -= length, out += length) {
        float x[RUN], depth[RUN];
        int in_tails = 0;
        length = smaller(count, RUN);
        for (int i = 0; i < length; i++, counter += step * GOLDEN) {
            x[i] = ((random_bits(counter) >> 8) + 0.5f) * 0x1p-22f - 1;
        }
        for (int i = 0; i < length; i++) depth[i] = -logarithm((1 - x[i]) * (1 + x[i]));
        for (int i = 0; i < length; i++) {
            out[i] = sqrtf(2) * x[i] * polynomial(CENTRE, depth[i] - 2.5f);
            in_tails |= depth[i] >= FIRST_IN_TAILS;
        }
        for (int i = 0, end = in_tails ? length : 0; i < end; i++) { /* one value in 300 is */
            float tail = sqrtf(2) * x[i] * polynomial(TAILS, sqrtf(depth[i]) - 3);
            out[i] = depth[i] >= FIRST_IN_TAILS ? tail : out[i];
        }
    }
}
