"""The middle-to-late layers, over which self-judgement results are averaged."""


def window_layers(n_layers: int) -> list[int]:
    """Those from 40% to 80% of the depth, in whole numbers so that the ends are exact."""
    return [n for n in range(n_layers) if 2 * (n_layers - 1) <= 5 * n <= 4 * (n_layers - 1)]


def distance_from_middle(layer: int, n_layers: int) -> float:
    """In layers, from the middle of the window."""
    return abs(layer - 0.6 * (n_layers - 1))
