"""What every launch needs: its grid, the strides of its tensors, its tile sizes, and a way to report faults."""
