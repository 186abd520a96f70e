/* The weights with which the pixels along one axis go into a resized image. */
#pragma once

#include "pixels.h"

/* Those from TRIANGLE on are filters, which weigh all the pixels within their reach. */
typedef enum { NEAREST, BILINEAR, TRIANGLE, AREA, CUBIC } Sampling;

/* Each output row or column is a sum of `count` consecutive ones of the source. The arrays go on
 * to a whole number of vectors. */
typedef struct {
    int32_t *start;
    float *weight; /* of tap k, for output i, at `k * length + i` */
    int length, count;
    int first, last; /* the least and the greatest pixel that is read */
    bool blends;     /* whether there are two taps, and the first has whatever the second leaves */
} Taps;

/* One axis of a filter: the pixels that may be read, and how far apart the output's pixels lie. */
typedef struct {
    float first, last, step;
} Axis;

/* These return false if memory ran out. `side` is the source's. */
bool bilinear_taps(Taps *taps, Buffer *buffer, const float *positions, int length, int side);
bool filter_taps(Taps *taps, Buffer *buffer, const float *centres, int length, int side, Axis axis,
                 Sampling sampling, bool widens);
