"""Carries out plans: by the layers' own Python, through XLA, or in the native kernel."""
