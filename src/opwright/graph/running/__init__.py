"""Running a graph: specialised to what is fed, fused, scheduled, and handed to the engine for that kind of array."""
