import pytest
import torch
from torch.nn import functional as F
from torchvision.ops import box_iou

from pollensynth.models.head import BINS, Prediction
from pollensynth.training.config import TrainConfig
from pollensynth.training.examples import CROWD
from pollensynth.training.loss import assign, detection_loss, distribution_focal_loss
from pollensynth.training.optimize import orthogonalise
from pollensynth.training.windows import PADDING, Batch

CENTRES = torch.cartesian_prod(*[torch.arange(4.0, 96, 8)] * 2)


def assign_by_loops(scores, predicted, boxes, classes):
    claims = {}
    for grain, (box, index) in enumerate(zip(boxes, classes, strict=True)):
        iou = box_iou(box[None], predicted)[0]
        alignment = scores[:, index] ** 0.5 * iou**6
        inside = [
            cell for cell, point in enumerate(CENTRES) if (box[:2] < point).all() and (point < box[2:]).all()
        ]
        for cell in sorted(inside, key=lambda cell: -alignment[cell])[: 10 if index >= 0 else 0]:
            claims[cell] = max(claims.get(cell, (-1,)), (iou[cell].item(), alignment[cell].item(), grain))
    targets = {}
    for cell, (_, alignment, grain) in claims.items():
        ious, alignments, _ = zip(*(claim for claim in claims.values() if claim[2] == grain), strict=True)
        targets[cell] = (
            classes[grain].item(),
            pytest.approx(max(ious) * alignment / max(alignments), abs=1e-5),
        )
    return targets


def test_assignment_equals_plain_loops():
    torch.manual_seed(0)
    corners = 50 * torch.rand(3, 6, 2)
    boxes = torch.cat([corners, corners + 20 + 25 * torch.rand(3, 6, 2)], 2)
    classes = torch.randint(-2, 4, (3, 6))
    logits = torch.randn(3, len(CENTRES), 4)
    predicted = torch.cat([CENTRES + sign * (5 + 20 * torch.rand(3, len(CENTRES), 2)) for sign in (-1, 1)], 2)
    targets = assign(logits, predicted, CENTRES, boxes, classes)
    assert len(targets.cell) > 40
    for image in range(3):
        cells, found, quality = (
            part[targets.image == image].tolist() for part in (targets.cell, *targets[3:])
        )
        expected = assign_by_loops(logits[image].sigmoid(), predicted[image], boxes[image], classes[image])
        assert dict(zip(cells, zip(found, quality, strict=True), strict=True)) == expected


def test_dfl_is_the_weighted_cross_entropy_of_two_bins():
    logits = torch.randn(1, 4, BINS)
    low, high = (F.cross_entropy(logits[0], torch.full((4,), index)).item() for index in (2, 3))
    assert distribution_focal_loss(logits, torch.full((1, 4), 2.3)).item() == pytest.approx(
        0.7 * low + 0.3 * high, rel=1e-5
    )


def class_gradients(boxes, classes, class_loss):
    logits = torch.zeros(1, len(CENTRES), 2, requires_grad=True)
    prediction = Prediction(
        logits, torch.zeros(1, len(CENTRES), 4, BINS), CENTRES, torch.full((len(CENTRES), 1), 8.0)
    )
    batch = Batch(
        torch.zeros(0), torch.tensor(boxes).reshape(1, -1, 4), torch.tensor([classes], dtype=torch.long)
    )
    losses = detection_loss(prediction, batch, TrainConfig(steps=1, class_loss=class_loss))
    assert torch.stack(losses).isfinite().all()
    return torch.autograd.grad(losses.classes, logits)[0][0, :, 0]


@pytest.mark.parametrize("class_loss", ["focal", "bce"])
def test_a_batch_with_no_boxes_teaches_background(class_loss):
    assert (class_gradients([], [], class_loss) > 0).all()


@pytest.mark.parametrize(("true_class", "signs"), [(0, [-1, 1]), (1, [1, -1])])
def test_beside_an_objectness_the_classes_are_set_against_each_other(true_class, signs):
    def gradients(index):
        logits = torch.zeros(1, len(CENTRES), 3, requires_grad=True)
        sides, strides = torch.zeros(1, len(CENTRES), 4, BINS), torch.full((len(CENTRES), 1), 8.0)
        batch = Batch(torch.zeros(0), torch.tensor([[[0.0, 0, 96, 96]]]), torch.tensor([[index]]))
        config = TrainConfig(steps=1, class_gain=1e-9)
        losses = detection_loss(Prediction(logits, sides, CENTRES, strides), batch, config, True)
        return torch.autograd.grad(losses.classes, logits)[0][0].sum(dim=0).tolist()

    assert gradients(true_class) == pytest.approx([0.5 * signs[0], 0.5 * signs[1], 0], abs=1e-4)
    assert gradients(2) == pytest.approx([0, 0, 0], abs=1e-4)  # a drawn grain has no name


def test_a_crowd_is_neither_grain_nor_background():
    gradients = class_gradients([[0.0, 0, 48, 96], [48, 0, 96, 96]], [CROWD, PADDING], "bce")
    assert torch.equal(gradients == 0, CENTRES[:, 0] < 48)


@pytest.mark.parametrize("collapsed", [[1, 3], [0, 2], [0, 1, 2, 3]], ids=["flat", "thin", "point"])
def test_a_predicted_box_with_no_area_has_finite_gradients(collapsed):
    sides = torch.zeros(1, len(CENTRES), 4, BINS)
    sides[:, :, collapsed, 0] = 200
    prediction = Prediction(
        torch.zeros(1, len(CENTRES), 2), sides.requires_grad_(), CENTRES, torch.full((len(CENTRES), 1), 8.0)
    )
    batch = Batch(torch.zeros(0), torch.tensor([[[20.0, 20, 50, 50]]]), torch.tensor([[0]]))
    total = sum(detection_loss(prediction, batch, TrainConfig(steps=1)))
    assert total.isfinite()
    assert torch.autograd.grad(total, sides)[0].isfinite().all()


@pytest.mark.parametrize("shape", [(16, 72), (72, 16)])
def test_muon_updates_are_nearly_orthogonal(shape):
    torch.manual_seed(0)
    matrices = torch.randn(2, *shape)
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    assert F.cosine_similarity(orthogonalise(matrices).float().flatten(), (left @ right).flatten(), 0) > 0.95
