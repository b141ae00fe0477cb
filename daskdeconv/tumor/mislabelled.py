"""Reference samples that sit among the tumours."""

import numpy as np

from daskdeconv.io.names import examples
from daskdeconv.tumor.study import Reference


def suspect_normals(reference: Reference, genes: np.ndarray, mixed: np.ndarray) -> list[str]:
    """A note that names them, if any. `mixed` holds the normalised values of `genes` in the mixed samples.

    Samples are placed on the line from the typical normal (0) to the typical mixed sample (1). Medians keep
    a few mislabelled samples from moving either end.
    """
    normals = reference.values[genes]
    if normals.shape[1] < 3:
        return []
    floor = 0.05 * normals.mean() + 1e-100
    logs, target = np.log(normals + floor), np.log(np.median(mixed, axis=1) + floor)
    logs -= logs.mean(axis=0)
    origin = np.median(logs, axis=1)
    direction = target - target.mean() - origin
    place = direction @ (logs - origin[:, None]) / (direction @ direction + 1e-12)
    place -= np.median(place)
    suspects = reference.samples[place > max(0.5, 6 * np.median(np.abs(place)))]
    if not len(suspects):
        return []
    return [
        f"{reference.name}: {examples(suspects, 20)} resemble the mixed samples more than the other normals, "
        "and may be mislabelled. They were kept; remove them and run again if they are"
    ]
