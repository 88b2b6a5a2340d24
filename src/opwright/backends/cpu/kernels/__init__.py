"""The kernels and the vocabulary that they are written in. Imported only to compile a variant."""
