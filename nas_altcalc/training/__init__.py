"""One training loop for trials and final runs, with its checkpoints and evaluation."""
