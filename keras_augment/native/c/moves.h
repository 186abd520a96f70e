/* The walk from output pixels back to the source, as `Walk` in engine/geometry.py defines it. */
#pragma once

#include "pixels.h"

typedef enum { EDGE, CONSTANT, REFLECT, WRAP, WRAP_AT_SOURCE } Border;

/* The classes of these names in engine/maps.py say what each map's numbers are. */
typedef enum { AFFINE, PROJECTIVE, SPLINE, PIECEWISE, RADIAL } Map;

typedef struct {
    float x_per_x, x_per_y, y_per_x, y_per_y, from_x, from_y, to_x, to_y;
} Affine;

/* One layer's geometry. The floats are the first arguments of a MOVE instruction. */
typedef struct {
    float height, width;            /* of the move's input */
    float left, top, right, bottom; /* the last pixels that may be read */
    float border, map;
    Values fill, numbers;
} Move;

enum { RUN = 32 }; /* points that some maps take at a time */

/* Points on their way back, and for the latest move, how much of each falls on its input. The
 * arrays have room for a whole number of runs. */
typedef struct {
    float *x, *y, *share_x, *share_y;
    int count;
} Points;

/* False if the arguments describe no move. */
bool read_move(Move *move, Values arguments);

/* Its map if that is affine, and else NULL. */
INLINE const Affine *affine_of(const Move *move) {
    return move->map == AFFINE ? (const Affine *)move->numbers.at : NULL;
}

/* Whether x depends only on x, and y only on y. */
bool keeps_axes_apart(const Move *move);

/* Applies the move's map alone. */
void map_back(const Move *move, Points *points);

/* Applies its map, its rule for the border and its window. `snap` rounds to whole pixels. Shares
 * are written only if the border is CONSTANT. */
void step_back(const Move *move, Points *points, bool snap);
