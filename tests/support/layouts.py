"""Views of arrays on a GPU, in any layout."""

import numpy as np


def put_anyhow(gpu, rng, array, texture=False):
    """Contiguous half of the time, and otherwise permuted, with gaps, and in places reversed."""
    if array.size == 0 or rng.random() < 0.5:
        return gpu.put(array, texture)
    order = rng.permutation(array.ndim)
    stored = array.transpose(order)
    steps = [int(step) for step in rng.choice([1, 1, 2, -1], array.ndim)]
    sizes = list(zip(stored.shape, steps, strict=True))
    starts = [1 if step > 0 else size for size, step in sizes]
    padded = np.ones([size * abs(step) + 1 for size, step in sizes], array.dtype)
    padded[*(slice(1, None, s) if s > 0 else slice(None, 0, s) for s in steps)] = stored
    view = gpu.put(padded, texture)
    for axis, (size, step) in enumerate(sizes):
        view = view.sliced(axis, starts[axis], size, step)
    return view.permuted(tuple(int(axis) for axis in np.argsort(order)))
