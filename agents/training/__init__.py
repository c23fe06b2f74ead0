"""Training runs: their settings, the model builder, the loop and the run folder."""
