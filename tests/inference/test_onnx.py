import copy
import json
import shutil

import onnx
import onnxruntime
import pytest
import torch

from pollensynth.errors import UserError
from pollensynth.images import read_rgb
from pollensynth.inference.model import load
from pollensynth.inference.onnx import export_onnx
from pollensynth.inference.run import Run, open_run, save_tensors
from pollensynth.models.head import decode_boxes
from pollensynth.models.omni_kernel import OmniKernel
from pollensynth.models.tile_filter import TileFilter
from tests.models import literal


def test_onnx_equals_pytorch_with_the_literal_frequency_gate(run, small_set, tmp_path, monkeypatch):
    network = open_run(run).network().requires_grad_(False)
    # A short training leaves the gate all but shut.
    gate = network.neck.to_d3[0].omni_kernel
    for parameter in gate.alpha, gate.frequency_attention.bias, gate.spatial_attention.bias:
        parameter.fill_(3)
    shutil.copy(run / "run.json", tmp_path)
    save_tensors(tmp_path / "model.safetensors", network.state_dict())
    images, size = small_set.read("val").images[:3], (open_run(run).locator.input_size,) * 2
    pixels = torch.stack([torch.tensor(read_rgb(image.path, size)) for image in images])
    boxes, scores = onnxruntime.InferenceSession(export_onnx(tmp_path)).run(None, {"pixels": pixels.numpy()})
    monkeypatch.setattr(OmniKernel, "forward", literal.omni_kernel)
    logits, *geometry = network(pixels)
    torch.testing.assert_close(torch.tensor(scores), logits.sigmoid(), atol=1e-4, rtol=0)
    torch.testing.assert_close(torch.tensor(boxes), decode_boxes(*geometry), atol=0.02, rtol=0)

    gate.alpha.zero_()
    assert (network(pixels).class_logits.sigmoid() - logits.sigmoid()).abs().max() > 1e-3


def test_a_wrong_export_is_not_written(run, tmp_path, monkeypatch):
    network = TileFilter()  # as it is quick to export
    monkeypatch.setattr(Run, "network", lambda _: copy.deepcopy(network))
    shutil.copy(run / "run.json", tmp_path)
    earlier, export = export_onnx(tmp_path).read_bytes(), torch.onnx.export

    def miscompile(decoded, *arguments, **options):
        decoded.network.output.bias.data += 0.1
        return export(decoded, *arguments, **options)

    monkeypatch.setattr(torch.onnx, "export", miscompile)
    with pytest.raises(UserError, match="other scores"):
        export_onnx(tmp_path)
    assert (tmp_path / "model.onnx").read_bytes() == earlier


def test_files_that_are_not_ours_are_named(exported, tmp_path):
    model = onnx.load(exported)
    del model.metadata_props[:]
    onnx.save(model, tmp_path / "other.onnx")
    (tmp_path / "cut.onnx").write_bytes(exported.read_bytes()[:999])
    for name, cause in ("other.onnx", "no class names"), ("cut.onnx", "damaged"):
        with pytest.raises(UserError, match=f"{name}.*{cause}"):
            load(tmp_path / name)


def test_a_file_of_version_1_opens(exported, tmp_path):
    model = onnx.load(exported)
    [entry] = model.metadata_props
    card = json.loads(entry.value)["locator"]
    entry.value = json.dumps(
        {key: card[key] for key in card.keys() - {"roles", "weights"}} | {"format_version": 1}
    )
    onnx.save(model, tmp_path / "old.onnx")
    assert load(tmp_path / "old.onnx").card == load(exported).card
