"""Colours as people with each kind of dichromacy see them, and how far apart two then are."""

import numpy as np

# Machado, Oliveira and Fernandes (2009), at full severity, for linear RGB.
VISIONS = {
    "typical": np.eye(3),
    "protanopia": np.array(
        [
            [0.152286, 1.052583, -0.204868],
            [0.114503, 0.786281, 0.099216],
            [-0.003882, -0.048116, 1.051998],
        ]
    ),
    "deuteranopia": np.array(
        [
            [0.367322, 0.860646, -0.227968],
            [0.280085, 0.672501, 0.047413],
            [-0.011820, 0.042940, 0.968881],
        ]
    ),
    "tritanopia": np.array(
        [
            [1.255528, -0.076749, -0.178779],
            [-0.078411, 0.930809, 0.147602],
            [0.004733, 0.691367, 0.303900],
        ]
    ),
}
_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])


def _seen(colours, vision):
    """In XYZ, relative to white."""
    rgb = np.array([list(bytes.fromhex(colour[1:])) for colour in colours]) / 255
    linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    return np.clip(linear @ VISIONS[vision].T, 0, 1) @ _XYZ.T / _XYZ.sum(axis=1)


def lab(colours, vision):
    xyz = _seen(colours, vision)
    x, y, z = np.where(xyz > (6 / 29) ** 3, np.cbrt(xyz), xyz / (3 * (6 / 29) ** 2) + 4 / 29).T
    return np.column_stack([116 * y - 16, 500 * (x - y), 200 * (y - z)])


def closest(colours, vision):
    """The least distance in CIELAB between two of them, and which two."""
    points = lab(colours, vision)
    pairs = zip(*np.triu_indices(len(colours), 1), strict=True)
    return min((np.linalg.norm(points[a] - points[b]), colours[a], colours[b]) for a, b in pairs)


def contrast(colour, background, vision):
    """The ratio of luminances, as WCAG defines it."""
    darker, lighter = sorted(_seen([colour, background], vision)[:, 1] + 0.05)
    return lighter / darker
