/* Bilinear sampling at positions that follow no grid. */
#pragma once

#include "pixels.h"

INLINE size_t floats_to_blend(size_t pixels, int channels) { return (4 + 2 * channels) * pixels; }

/* Fills a strip. Positions run from 0 to the image's sides, and are overwritten. `scratch` has
 * room for `floats_to_blend`. Only if it `may_wrap` does the last pixel blend with the first. */
void blend(Strip *strip, const Image *image, float *x, float *y, float *scratch, bool may_wrap);
