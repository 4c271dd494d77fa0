"""pycolmap's reconstruction of a sequence, from the database that `superpoint extract` writes."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pycolmap

with tempfile.TemporaryDirectory() as directory:
    sequence, database = sys.argv[1], Path(directory, "features.db")
    subprocess.run([sys.executable, "-m", "superpoint_ros", "extract", sequence, "-o", database], check=True)
    pycolmap.logging.minloglevel = 2
    options = pycolmap.IncrementalPipelineOptions(num_threads=1, extract_colors=False)
    for model in pycolmap.incremental_mapping(database, sequence, directory, options).values():
        print(
            f"{model.num_reg_images()} frames registered, {model.compute_mean_reprojection_error():.2f} px mean error"
        )
