"""The pause of the cycle collector, which calls share with the loader."""

from ttsim.collector import collector_paused

__all__ = ["collector_paused"]
