/* Resamples an image once, through all the moves that have piled up. */
#pragma once

#include "moves.h"
#include "resize.h"

/* The cheapest way that one image's moves allow. In a grid, rows stay rows and columns columns.
 * In a turned one they change places. */
typedef enum { PICK_GRID, FILTER_GRID, PICK_TURNED, PICK_EACH, BLEND_EACH } Sampler;

typedef struct {
    const Move *moves;
    int count;
    Sampling sampling; /* a filter is for the first move, and the others then take whole pixels */
    int height, width; /* of the result */
    bool widens;       /* whether a filter reaches further as it shrinks */
    Range limits;      /* that a filter clips to */
} Geometry;

/* Output columns that show consecutive columns of the source, as a crop's and a flip's do. */
typedef struct {
    int start, end;   /* both 0 if there is no run */
    int32_t leftmost; /* of the source's columns */
    bool backwards;
} Run;

/* A rectangle of pixels, which ends before `bottom` and `right`. */
typedef struct {
    int top, left, bottom, right;
} Window;

static inline Window all_of(const Image *image) {
    return (Window){0, 0, image->height, image->width};
}

typedef struct {
    /* What the caller sets. */
    Image source;
    View view;
    bool has_pairs; /* whether each two channels are the halves of an int64 */

    /* What `prepare_warp` sets. */
    Geometry geometry;
    Sampler sampler;
    bool shows_border; /* whether a constant border may show in the result */
    Points points;     /* for a grid, x of each column and y of each row; else those of one strip */
    float *shares;     /* two arrays for each move, which `points` uses in turn */
    int32_t *numbers;  /* of the source pixels for one strip */
    Run run;
    Resize resize;
    Buffer arrays, row_taps, column_taps, scratch;
} Warp;

/* Whether an image of this size would come out as it is. */
bool changes_nothing(const Geometry *geometry, int height, int width);

/* False if memory ran out. */
bool prepare_warp(Warp *warp, const Geometry *geometry);

/* Whether every value of the result is one of the source. */
bool keeps_values(const Warp *warp);

/* Whether the warp can fill a strip whose channels lie side by side in one plane. */
bool can_keep_channels_together(const Warp *warp);

void warp_strip(Warp *warp, Strip *strip);

/* Whether the result is just runs of the source's bytes, which `copy_warped` then writes to an
 * image of the source's type. */
bool only_copies(const Warp *warp);
void copy_warped(const Warp *warp, const Image *target);

/* If the result is a rectangle of the source as it stands, its first pixel. Otherwise NULL. */
const char *corner_of_crop(const Warp *warp);

/* No pixel of the source outside this has a part in the result. */
Window window_read(const Warp *warp);

void release_warp(Warp *warp);
