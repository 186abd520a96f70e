"""What all layers share: keys, ranges, targets, fusion, the warp and `Pipeline`."""
