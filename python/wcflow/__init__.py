"""wcflow's graphs and kernels, from Python."""

from ._command import run
from ._errors import GraphError
from ._frames import Block, Frame, read_frames, write_frames
from ._graph import Graph
from ._insar import insar_mask, invert_network
from ._items import Tensor, TensorSet
from ._kernels import das, das_sparse, rebaseline, truncate_rank
from ._keys import OutputFile
from ._native import version as __version__
from ._nodes import node
from ._optics import outer_dot
from ._reports import Report, table
from ._session import Session, Stream
from ._time_series import time_series
from ._warnings import WcflowWarning

__all__ = [
    "Block",
    "Frame",
    "Graph",
    "GraphError",
    "OutputFile",
    "Report",
    "Session",
    "Stream",
    "Tensor",
    "TensorSet",
    "WcflowWarning",
    "__version__",
    "das",
    "das_sparse",
    "insar_mask",
    "invert_network",
    "node",
    "outer_dot",
    "read_frames",
    "rebaseline",
    "run",
    "table",
    "time_series",
    "truncate_rank",
    "write_frames",
]
