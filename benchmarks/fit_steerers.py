"""Fit the steerers of every bundled descriptor space on generated scenes, and write them beside the models."""

import argparse
from itertools import cycle

import numpy as np

from superpoint_ros import Extractor
from superpoint_ros.models.registry import list_bundled_models
from superpoint_ros.steerers import BUNDLED_DIRECTORY, fit_steerers, get_steerers_file_name

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--scenes", type=int, default=72, help="scenes in total for each descriptor space")
parser.add_argument("--force", action="store_true", help="also refit the spaces that have steerers")
arguments = parser.parse_args()

spaces: dict[str, list[Extractor]] = {}
for name in list_bundled_models():
    extractor = Extractor(name)
    spaces.setdefault(extractor.descriptor_space, []).append(extractor)

for space, extractors in spaces.items():
    path = BUNDLED_DIRECTORY / get_steerers_file_name(space)
    if arguments.force or not path.exists():
        models = cycle(extractors)  # the models of one space take turns, so that the fit suits them all
        np.save(path, fit_steerers(lambda image, models=models: next(models)(image), arguments.scenes))
        print(f"{space}: wrote {path}")
