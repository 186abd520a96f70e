/* Resampling that treats rows and columns apart: first across, and then down. */
#pragma once

#include "taps.h"
#include "vectors.h"

typedef struct {
    /* What the caller sets. */
    Taps rows, columns;
    Range limits; /* that each of the two passes clips to */

    /* What `prepare_resize` sets. A band is eight rows of the source that have been resized across.
     * The latest few are kept, each in the slot that its number gives. */
    float *bands;
    int32_t *band_in_slot;
    int slots;
    size_t pitch;    /* of a band's rows, in floats */
    float *loaded;   /* eight rows of the source, where they cannot be read in place */
    Vector *turned;  /* their values, with a vector for each column and channel */
    Vector *blended; /* eight columns of the result, likewise */
    Term *terms;
} Resize;

/* False if memory ran out. */
bool prepare_resize(Resize *resize, Buffer *buffer, const Image *source);

/* Fills a strip, whose channels may lie side by side in one plane. */
void resize_strip(Resize *resize, Strip *strip, const Image *source);
