"""All that `make bench` can run. figures.py says how to write one."""

import data_path
import footprint
import proxy_growth
import sidecar
import tunnels
from figures import Experiment
from scale import control_plane, growth, node_agent

EXPERIMENTS = {
    "data-path": Experiment(data_path.FIGURES, data_path.run),
    "pod-pairs": tunnels.POD_PAIRS,
    "new-tunnels": tunnels.NEW_TUNNELS,
    "idle-connections": footprint.IDLE_CONNECTION_MEMORY,
    "idle-pods": footprint.IDLE_POD_MEMORY,
    "large-mesh": footprint.LARGE_MESH,
    "proxy-growth": Experiment(proxy_growth.FIGURES, proxy_growth.run),
    "idle-sidecar": Experiment(sidecar.FIGURES, sidecar.run),
    "control-plane": Experiment(control_plane.FIGURES, control_plane.run),
    "control-growth": Experiment(growth.FIGURES, growth.run),
    "node-agent": Experiment(node_agent.FIGURES, node_agent.run),
}
