/* Resampling that treats rows and columns apart, as weighted sums of a few of each. */
#pragma once

#include "pixels.h"

/* Those from AREA on are filters, which weigh all the pixels within their reach. */
typedef enum { NEAREST, BILINEAR, AREA, ANTIALIAS, BICUBIC, ANTIALIASED_BICUBIC } Sampling;

/* For each of `length` output rows or columns, `count` of the source's, and their weights. The
 * first weight is never read: it is whatever the others leave of 1. */
typedef struct {
    int32_t *index;
    float *weight;
    int length, count;
    int first, last; /* the least and the greatest index */
} Taps;

/* These return false if memory ran out. `side` is the source's. */
bool bilinear_taps(Taps *taps, Buffer *buffer, const float *positions, int length, int side);

/* A filter's taps among the pixels from `first` to `last`. Output pixels lie `step` apart. */
bool filter_taps(Taps *taps, Buffer *buffer, const float *centres, int length, int side, float step,
                 float first, float last, Sampling sampling);

size_t floats_to_filter(const Image *source, const Taps *columns);

/* Fills a strip. `scratch` has room for `floats_to_filter`. */
void filter(Strip *strip, const Image *source, const Taps *rows, const Taps *columns,
            float *scratch);
