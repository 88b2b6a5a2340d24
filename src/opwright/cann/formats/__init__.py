"""A reader and a writer for each file format, and the scanners that they share."""
