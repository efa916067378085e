import numpy as np

from pollensynth.grains.store import UNITY
from pollensynth.synthesis.drawn_debris import PIECES, drawn_piece


def test_every_piece_darkens_the_slide_and_leaves_no_square_around_itself():
    for number in range(PIECES):
        image = drawn_piece(number)[0].levels[0]
        effect, inside = image[..., :3].astype(int), image[..., 3] > 127
        assert effect[inside].mean() < UNITY - 2
        assert np.abs(np.vstack([effect[0], effect[-1], effect[:, 0], effect[:, -1]]) - UNITY).max() <= 3
