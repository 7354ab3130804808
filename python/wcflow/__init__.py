"""wcflow's graphs and kernels, from Python."""

from ._command import GraphError, Report, run
from ._frames import Block, Frame, read_frames, write_frames
from ._insar import insar_mask, invert_network
from ._kernels import das, das_sparse, rebaseline, truncate_rank
from ._native import version as __version__
from ._optics import outer_dot
from ._warnings import WcflowWarning

__all__ = [
    "Block",
    "Frame",
    "GraphError",
    "Report",
    "WcflowWarning",
    "__version__",
    "das",
    "das_sparse",
    "insar_mask",
    "invert_network",
    "outer_dot",
    "read_frames",
    "rebaseline",
    "run",
    "truncate_rank",
    "write_frames",
]
