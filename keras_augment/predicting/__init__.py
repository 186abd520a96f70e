"""Ways to predict with a trained model: averaged over views, or tile by tile."""
