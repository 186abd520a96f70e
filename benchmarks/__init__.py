"""Speed and accuracy measurements. Run them from the checkout: `python -m benchmarks.NAME`."""
