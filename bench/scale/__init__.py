"""The experiments on the control plane and the node agent."""
