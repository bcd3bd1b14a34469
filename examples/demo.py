"""Flood a valley: one jitted function on a real elevation model, at several water levels.

The model is of the Jacksboro fault in Tennessee, from matplotlib's sample data.
Usage: python examples/demo.py [picture.png]
"""

import os
import sys
from typing import Any

import numpy as np
from matplotlib import cbook
from matplotlib.figure import Figure

import maskops

LEVELS, BAND, BANDS = (350, 450, 550), 10, 32  # in metres; and the histogram's bands of depth


@maskops.jit
def flood(elevation: Any, level: int) -> tuple[Any, Any, Any]:
    """Give a map of the water's depth, each wet cell's depth, and the cells in each band."""
    wet = elevation < level
    depths = level - elevation[wet]  # as many as the data decide
    counts = maskops.segment_reduce(depths, "count", ids=depths // BAND, num_segments=BANDS)
    return np.where(wet, level - elevation, 0), depths, counts


def array_module() -> tuple[Any, str]:
    try:
        import cupy

        card = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    except (ImportError, RuntimeError):
        interpreted = os.environ.get("TRITON_INTERPRET") == "1"
        return np, "Triton's interpreter" if interpreted else "NumPy (found no GPU with CuPy)"
    return cupy, f"Triton kernels on CuPy arrays ({card})"


def main(picture: str) -> None:
    xp, path = array_module()
    print(f"Path: {path}")
    with cbook.get_sample_data("jacksboro_fault_dem.npz") as sample:
        terrain = sample["elevation"]

    elevation, figure = xp.asarray(terrain), Figure(figsize=(12, 6), layout="constrained")
    for level, (above, below) in zip(LEVELS, figure.subplots(2, 3, sharey="row").T, strict=True):
        depth_map, depths, counts = (x if xp is np else x.get() for x in flood(elevation, level))
        np.testing.assert_array_equal(depth_map, np.maximum(level - terrain, 0))
        np.testing.assert_array_equal(depths, level - terrain[terrain < level])
        np.testing.assert_array_equal(counts, np.bincount(depths // BAND, minlength=BANDS))
        print(f"At {level} m, {len(depths)} of {terrain.size} cells flood; results match NumPy's")

        above.imshow(terrain, cmap="gray")
        above.imshow(np.ma.masked_equal(depth_map, 0), cmap="Blues", vmin=-100, vmax=BAND * BANDS)
        above.set(title=f"Water at {level} m", xticks=[], yticks=[])
        below.stairs(counts, np.arange(BANDS + 1) * BAND, fill=True)
        below.set(xlabel="depth, m", ylabel="cells")
    figure.savefig(picture)
    print(f"Saved {picture}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "demo.png")
