/* Puts pieces of several images together on a canvas, as `script.collage` defines it. */
#pragma once

#include "work.h"

/* Where the pixels so far go on the canvas. With a `stencil`, which has a byte for each of the
 * canvas's pixels, only those that it marks go there. */
typedef struct {
    int top, left, channel;
    const uint8_t *stencil;
} Spot;

/* These two return false if memory ran out. Without a fill, the pieces have to cover it all. */
bool begin_canvas(Work *work, Image shape, Values fill);
bool place_on_canvas(Work *work, Spot spot);

bool fits_on_canvas(const Work *work, Spot spot);

/* The work goes on with the canvas, which must be painted where it is to be read. */
void finish_canvas(Work *work);

/* What lies outside the window is never painted. */
void paint(Unpainted *owed, Window window);
void paint_all(Unpainted *owed);
