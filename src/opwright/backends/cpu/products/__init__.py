"""Matrix products: `matmul` and `matmul_absorbing` lower to `MatrixProduct`, which `matmul.py` plans.

There is no kernel. The array library's BLAS multiplies, and the elementwise family converts halves.
"""
