/* The logarithm and the exponential, in a form that can be vectorized, as the C library's cannot.
 * Both are good to about a float's last two bits. */
#pragma once

#include <string.h>

#include "pixels.h"

static const float LOG_OF_2 = 0.69314718f;

/* For positive values. It takes the power of two out, and sums the series of artanh for the rest.
 */
INLINE float logarithm(float value) {
    uint32_t bits, root_of_half = 0x3F3504F3;
    memcpy(&bits, &value, sizeof bits);
    int32_t power = (int32_t)(bits - root_of_half) >> 23;
    bits -= (uint32_t)power << 23;
    memcpy(&value, &bits, sizeof value);
    float ratio = (value - 1) / (value + 1), square = ratio * ratio;
    float series = 2 + square * (2.0f / 3 + square * (2.0f / 5 + square * (2.0f / 7)));
    return power * LOG_OF_2 + ratio * series;
}

/* For values from -80 to 0. It takes the power of two out, and sums Taylor's series for the rest.
 */
INLINE float exponential(float value) {
    int32_t power = (int32_t)(value * (1 / LOG_OF_2) - 0.5f), bits = (power + 127) << 23;
    float rest = value - power * LOG_OF_2, series = 1.0f / 720, scale;
    series = ((series * rest + 1.0f / 120) * rest + 1.0f / 24) * rest + 1.0f / 6;
    series = ((series * rest + 1.0f / 2) * rest + 1) * rest + 1;
    memcpy(&scale, &bits, sizeof scale);
    return series * scale;
}
