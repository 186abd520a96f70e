"""Where draws come from: keys, seeds, ranges and strengths."""
