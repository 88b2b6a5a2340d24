"""Matrix products: `matmul` and `matmul_absorbing` lower to `MatrixProduct`, which `matmul.py` plans.
`group_matmul` and its gradients lower to `GroupProduct`, which `group_matmul.py` plans.

Both cut their results into blocks, as `blocks.py` describes, and `blocks_kernel.py` works through those. It knows no
dtypes: it calls `packing_kernel.py` to convert and rearrange the factors, and `tile_kernel.py` to multiply.
A matrix times a vector has its own kernels, which `vector.py` plans, and so has a narrow result, in `narrow.py`.
`constants.py` packs a graph's weights once.
"""
