"""File to internal form."""

from ttsim.loader.entry import Loadable, read_binary, read_file

__all__ = ["Loadable", "read_binary", "read_file"]
