"""What a split after synthesis would add to the score of a model of the 72-class set.

python benchmarks/leaky_split.py OUT RUN
"""

import argparse
from pathlib import Path

from held_out import HERE

from pollensynth.build import plan_build
from pollensynth.dataset.annotations import as_annotations
from pollensynth.dataset.folder import open_dataset
from pollensynth.evaluation.scoring import detect_photos, evaluate, sum_up
from pollensynth.formats.annotations import AnnotatedImage
from pollensynth.inference.model import load
from pollensynth.inference.progressive import Stages
from pollensynth.recipe import load_recipe
from pollensynth.synthesis.scenes import write_scenes


def leaky_scenes(out: Path, count: int, names: list[str]) -> list[AnnotatedImage]:
    """Unseen scenes of train's own grains, as a split after synthesis would put into val."""
    recipe = load_recipe(HERE / "72class.yaml")
    plan = plan_build(recipe)
    (out / "images" / "train").mkdir(parents=True, exist_ok=True)
    scenes = [scene for scene in plan.scenes if scene.split == "train"][:count]
    pictures = write_scenes(scenes, plan.scale, recipe.model_copy(update={"seed": 1}), out / "images")
    return as_annotations(out, "train", pictures, names).images


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("run", type=Path)
    options = parser.parse_args()
    model = load(options.run, Stages(classify=False))
    data, names = model.card.data, model.class_names
    val = [image for image in open_dataset(data.path).read("val").images if image.synthetic]
    for name, images in ("after", leaky_scenes(options.out, len(val), names)), ("before", val):
        evaluated = evaluate(model.policy, images, detect_photos(model, images, data.factor)[0])
        scores = sum_up(evaluated, names, model)
        print(f"split {name} synthesis: mAP@.5 {scores.map50:.3f}, mAP@.5:.95 {scores.map:.3f}")


if __name__ == "__main__":
    main()
