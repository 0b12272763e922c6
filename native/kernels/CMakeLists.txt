# Adds the kernels to tensormap_core.
