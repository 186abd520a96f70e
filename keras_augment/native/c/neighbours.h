/* Filters that make each pixel from those around it. They read a copy of the image with margins. */
#pragma once

#include "color.h"
#include "vectors.h"

typedef struct {
    Adjustment filter;
    int radius; /* of the margins */

    /* What `lay_out_margins` sets. */
    float *corner;           /* the image's first pixel */
    ptrdiff_t pitch, stride; /* from row to row, and from plane to plane */
    int channels;
    bool has_bytes; /* whether each row starts with its values as bytes, which a median sorts sooner
                     */
    Term *terms;
    int term_count;
    float *scratch;
} Neighbours;

/* Sets the radius. False if the filter's arguments make no sense. */
bool find_radius(Neighbours *neighbours);

/* Makes room for the image, and for the terms and the scratch, in `buffer`. False if memory ran
 * out. */
bool lay_out_margins(Neighbours *neighbours, Buffer *buffer, int channels);

/* Copies a strip in, for `sweep`. Once all are in, `fill_margins` completes the copy. */
void copy_between_margins(const Strip *strip, void *neighbours);
void fill_margins(Neighbours *neighbours);

void filter_strip(Neighbours *neighbours, Strip *strip);

INLINE float *margined_row(const Neighbours *n, int channel, int y) {
    return n->corner + channel * n->stride + y * n->pitch;
}

/* median.c */
enum { MEDIAN_RUN = 64 }; /* floats that are sorted side by side */
void narrow_to_bytes(Neighbours *neighbours);
void median_row(float *out, const Neighbours *neighbours, int channel, int y);
