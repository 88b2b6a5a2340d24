"""Matrix products: `matmul` and `matmul_absorbing` lower to `MatrixProduct`, which `matmul.py` plans.
`group_matmul` and its gradients lower to `GroupProduct`, which `group_matmul.py` plans.

There is no kernel. The array library's BLAS multiplies, and the elementwise family converts halves.
"""
