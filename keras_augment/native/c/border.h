/* The constant borders that moves leave around an image. */
#pragma once

#include "warp.h"

/* Paints a move's fill over what lies outside its input. `warp->points` holds the move's shares. */
void cover_border(Warp *warp, Strip *strip, const Move *move);

/* A channel's fill as a strip holds it, which for a mask of integers is their bits. */
float fill_for(const Warp *warp, Values fill, int channel);
