"""Results whose size the data decides: selections, runs and repeats."""
