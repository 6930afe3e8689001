"""Agents: the losses of TF-Agents, computed by the toolkit's parts."""
