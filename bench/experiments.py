"""All that `make bench` can run. figures.py says how to write one."""

import data_path
from figures import Experiment

EXPERIMENTS = {
    "data-path": Experiment(data_path.FIGURES, data_path.run),
}
