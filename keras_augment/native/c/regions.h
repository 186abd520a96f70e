/* Instance masks in the compact form that targets/regions.py describes. */
#pragma once

#include "kernel.h"

/* The objects of `count` images, each of which has `slots`. data/codecs/outlines.py describes the
 * polygons and data/codecs/runs.py the text. An object covers what either gives it. */
typedef struct {
    int64_t count, slots;
    const int32_t *sizes;   /* a height and a width for each image */
    const int32_t *lengths; /* of each slot's text */
    const uint8_t *text;    /* of all slots, end to end */
    int64_t text_length;
    const int32_t *polygons; /* a row for each image, padded with numbers below 1 */
    int64_t row_length;
} Outlines;

/* A list of `length` regions for each slot. */
typedef struct {
    int32_t *lists;
    int64_t slots, length;
} Members;

/* All of these return NULL, or a sentence that says what went wrong. */

/* Writes the images' maps end to end. The lists that it makes are for `ka_give_back`. */
EXPORTED const char *ka_find_regions(const Outlines *outlines, float *maps, Members *members);

enum { MEASURES = 5 }; /* an xyxy box and an area */

/* For `count` maps of which `first` is one. These write measures, or a mask, for each slot. */
EXPORTED const char *ka_measure_objects(const Image *first, int64_t count, const Members *members,
                                        float *boxes);
EXPORTED const char *ka_paint_objects(const Image *first, int64_t count, const Members *members,
                                      uint8_t *masks);
