import numpy as np
import pytest
import torch

from probescope.errors import ProbescopeError
from probescope.pipelines.services.exchange.directions import read_direction

DEPTH = 6
ROWS = torch.randn(DEPTH + 1, 8, generator=torch.Generator().manual_seed(0)).bfloat16().float()
BIASES = torch.arange(DEPTH + 1) / 4
HEAD = {"weight": ROWS[3:4], "bias": BIASES[3:4]}


@pytest.mark.parametrize(
    ("saved", "layer", "intercept"),
    [
        (ROWS[3], 3, None),
        (torch.nn.Parameter(ROWS[3:4].bfloat16()), 3, None),
        (HEAD, 3, 0.75),
        ({f"0.{key}": value for key, value in HEAD.items()}, 3, 0.75),
        ({"state_dict": HEAD, "layer": 3, "epoch": 9}, None, 0.75),
        ({"direction": ROWS[3], "layer": torch.tensor(3)}, None, None),
        ({2: ROWS[2], 3: ROWS[3]}, 3, None),
        ({2: {"weight": ROWS[2], "bias": BIASES[2]}, 3: HEAD}, 3, 0.75),
        (list(ROWS[:DEPTH]), 3, None),
        (ROWS[:DEPTH], 3, None),
        (ROWS, 2, None),
        (ROWS[:, None], 2, None),
        ({"weights": ROWS, "biases": BIASES}, 2, 0.75),
    ],
)
def test_a_torch_file_gives_the_row_of_its_layer(tmp_path, saved, layer, intercept):
    torch.save(saved, tmp_path / "probe.pt")
    found = read_direction(tmp_path / "probe.pt", layer=layer, n_layers=DEPTH)
    np.testing.assert_array_equal(found.readout, ROWS[3])
    assert (found.layer, found.intercept) == (layer or 3, intercept)


def test_a_matrix_of_blocks_inputs_is_one_row_ahead(tmp_path):
    np.save(tmp_path / "resid_pre.npy", ROWS[:DEPTH])
    np.save(tmp_path / "probe.npy", ROWS[:DEPTH])
    for name, numbering in (("resid_pre.npy", None), ("probe.npy", "input")):
        found = read_direction(tmp_path / name, layer=2, numbering=numbering, n_layers=DEPTH)
        np.testing.assert_array_equal(found.readout, ROWS[3])
    found = read_direction(ROWS.numpy(), layer=2, n_layers=DEPTH)
    np.testing.assert_array_equal(found.readout, ROWS[3])


@pytest.mark.parametrize(
    ("saved", "layer", "depth", "said"),
    [
        (ROWS, None, DEPTH, "--layer"),
        (ROWS, DEPTH - 1, DEPTH, "final norm"),
        (ROWS, 2, 12, r"\(7, 8\)"),
        (ROWS, 2, None, r"\(7, 8\)"),
        ({"weight": ROWS[:2]}, 1, 2, r"\(2, 8\)"),
        ({"direction": ROWS[3], "layer": 3}, 4, DEPTH, "layer 3, not 4"),
        ({"0.weight": ROWS[:DEPTH], "2.weight": ROWS[:1, :DEPTH]}, 3, DEPTH, "several"),
        (torch.nn.Linear(8, 1), 3, DEPTH, "state_dict"),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, saved, layer, depth, said):
    torch.save(saved, tmp_path / "probe.pt")
    with pytest.raises(ProbescopeError, match=said):
        read_direction(tmp_path / "probe.pt", layer=layer, n_layers=depth)
