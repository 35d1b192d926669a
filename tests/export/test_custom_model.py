import numpy as np
import pytest
import torch
from helpers import scene_frames

from subframes import Camera, InputError, Reconstructor, RunError, make_mask, reconstruct, simulate
from subframes.cli.export import export


class Plain(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.up = torch.nn.Conv2d(4, 6, 2, 2), torch.nn.ConvTranspose2d(6, 4, 2, 2)

    def forward(self, measurement, mask):
        return (measurement / mask.sum(1).clamp(min=1))[:, None] + self.up(self.down(mask))


class Published(torch.nn.Module):
    """Has the habits of the field's models."""

    def __init__(self):
        super().__init__()
        self.down = torch.nn.Conv3d(1, 4, 3, (1, 2, 2), 1)
        self.up = torch.nn.PixelShuffle(2)

    def forward(self, y, Phi, Phi_s):
        first = (y / Phi_s).repeat(1, Phi.shape[1], 1, 1)
        return [first, first + self.up(self.down(Phi[:, None]).permute(0, 2, 1, 3, 4))[:, :, 0]]


class PublishedWithoutChannel(Published):
    def forward(self, y, Phi, Phi_s):
        return super().forward(y.unsqueeze(1), Phi, Phi_s.unsqueeze(1))


class Unexportable(torch.nn.Module):
    def forward(self, y, mask):
        return torch.special.bessel_j0(mask * y[:, None])


@pytest.mark.parametrize(
    ("kind", "stored"),
    [
        (Plain, lambda state: state),
        (Published, lambda state: {"epoch": 3, "model_state_dict": state, "optim_state_dict": {}}),
        (PublishedWithoutChannel, lambda state: {f"module.{name}": x for name, x in state.items()}),
    ],
)
def test_a_model_is_exported_as_it_is(tmp_path, kind, stored):
    model, path = kind(), tmp_path / "a.onnx"
    torch.save(stored(model.state_dict()), tmp_path / "w.pt")
    export(f"{__name__}:{kind.__name__}", path, weights=tmp_path / "w.pt", subframes=4, size_multiple=2)
    camera = Camera(make_mask((4, 14, 18)))
    measurement = simulate(np.ones((4, 14, 18), np.float32), camera)[0]
    white, mask = 1.05, torch.tensor(camera.mask)[None]
    frames = reconstruct(measurement, camera, model=str(path), track=False, check_mask=False)
    y, opening = torch.tensor(measurement)[None] / white, mask.sum(1).clamp(min=1)
    inputs = {Plain: (y, mask), Published: (y[None], mask, opening[None])}.get(kind, (y, mask, opening))
    assert np.allclose(frames, white * model(*inputs)[-1].detach(), atol=0.03)
    assert reconstruct(
        simulate(scene_frames(4, (15, 17)), odd := Camera(make_mask((4, 15, 17)))), odd, model=str(path)
    ).shape == (4, 15, 17)
    with pytest.raises(InputError, match="is for 4 subframes"):
        Reconstructor(Camera(make_mask((8, 16, 16))), model=str(path))


def test_a_failed_export_says_why_in_a_few_lines(tmp_path, capfd):
    with pytest.raises(RunError, match=r"cannot be exported.*bessel") as failure:
        export(f"{__name__}:Unexportable", tmp_path / "a.onnx")
    assert len(str(failure.value)) < 500 and len("".join(capfd.readouterr()).splitlines()) < 4
    with pytest.raises(InputError, match="check -T and --size-multiple"):
        export(f"{__name__}:Plain", tmp_path / "a.onnx", subframes=8, size_multiple=2)
    assert not list(tmp_path.iterdir())
