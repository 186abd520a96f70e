/* One image on its way through its script.
 *
 * A sweep takes the image a strip at a time: from its source, through a warp or a filter if there
 * is one, through all the adjustments that wait, and to its destination. Only an instruction that
 * needs the whole image, such as a mean or another warp, makes what waits before it happen.
 */
#pragma once

#include "neighbours.h"
#include "warp.h"

enum { MOST_PATCHES = 4 };

/* Pixels of a source that go on a canvas as they are. */
typedef struct {
    Window on_canvas;
    const char *corner;
    size_t pitch;
} Patch;

/* What a canvas is still owed. A mosaic is mostly cropped, so most of it is never painted. */
typedef struct {
    Image canvas;
    const char *fill; /* a row of it, or NULL */
    Patch patches[MOST_PATCHES];
    int count;
} Unpainted;

typedef struct {
    enum {
        IN_IMAGE,
        BEHIND_TABLE,
        BEHIND_WARP,
        BEHIND_FILTER,
        IN_PLANES
    } place;     /* before the adjustments */
    Warp warp;   /* whose `source` is that image */
    Strip table; /* of what each byte becomes, with a plane for each channel */
    Neighbours neighbours;
    Strip whole;  /* the shape before the adjustments, and the planes if there are any */
    int channels; /* after the adjustments */

    Move *moves; /* that wait for a RESAMPLE */
    int moves_waiting;
    Adjustment *adjustments;
    int adjustments_waiting;

    Image original; /* from which each branch of a FORK starts. Without one, it has no data. */
    Strip sum;      /* of those branches */

    Image canvas; /* on which pieces are placed. Without one, it has no data. */
    Unpainted unpainted;

    Buffer held, spare; /* the pixels between sweeps, and room for the next sweep's */
    Buffer strip, scratch, measured, forked, summed, staged, tabulated, painted;
} Work;

void swap(Buffer *first, Buffer *second);

/* Whatever waited is dropped. */
void start_from(Work *work, Image image, View view);

/* Whether the pixels before the adjustments are an image of bytes. */
bool has_plain_bytes(const Work *work);

/* All of these carry out what waits, and return false if memory ran out. */
bool sweep_to_image(Work *work, const Image *target, bool past_cache);
bool sweep_to_planes(Work *work);
bool settle_in_image(Work *work); /* of the work's own, for a warp to read */
bool put_behind_filter(Work *work, const Neighbours *filter, int channels);

/* Between a fork and its last join, each join adds the pixels so far to a weighted sum, and starts
 * again from those at the fork. After the last, the work goes on with that sum. */
bool fork_branches(Work *work);
bool join_branch(Work *work, float weight, bool is_last);

void release_work(Work *work);
