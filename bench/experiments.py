"""All that `make bench` can run. figures.py says how to write one."""

import data_path
import tunnels
from figures import Experiment

EXPERIMENTS = {
    "data-path": Experiment(data_path.FIGURES, data_path.run),
    "pod-pairs": tunnels.POD_PAIRS,
    "new-tunnels": tunnels.NEW_TUNNELS,
}
