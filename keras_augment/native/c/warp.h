/* Resamples an image once, through all the moves that have piled up. */
#pragma once

#include "moves.h"
#include "taps.h"

/* The cheapest way that one image's moves allow. In a grid, rows stay rows and columns columns. */
typedef enum { PICK_GRID, FILTER_GRID, PICK_EACH, BLEND_EACH } Sampler;

typedef struct {
    const Move *moves;
    int count;
    Sampling sampling;
    int height, width; /* of the result */
} Geometry;

/* Output columns that show consecutive columns of the source, as a crop's and a flip's do. */
typedef struct {
    int start, end;   /* both 0 if there is no run */
    int32_t leftmost; /* of the source's columns */
    bool backwards;
} Run;

typedef struct {
    /* What the caller sets. */
    Image source;
    View view;

    /* What `prepare_warp` sets. */
    Geometry geometry;
    Sampler sampler;
    Points points;    /* for a grid, x of each column and y of each row; else those of one strip */
    float *shares;    /* two arrays for each move, which `points` uses in turn */
    int32_t *numbers; /* of the source pixels for one strip */
    Run run;
    Taps rows, columns;
    Buffer arrays, row_taps, column_taps, scratch;
} Warp;

/* Whether an image of this size would come out as it is. */
bool changes_nothing(const Geometry *geometry, int height, int width);

/* False if memory ran out. */
bool prepare_warp(Warp *warp, const Geometry *geometry);

/* Whether the warp can fill a strip whose channels lie side by side in one plane. */
bool can_keep_channels_together(const Warp *warp);

void warp_strip(Warp *warp, Strip *strip);

void release_warp(Warp *warp);
