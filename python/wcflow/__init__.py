"""wcflow's graphs and kernels, from Python."""

from . import utils
from ._acquisitions import Acquisition, beamform, read_acquisition
from ._command import run
from ._companions import (
    InterpMode,
    Interpolator,
    contiguous_copy,
    einsum,
    gather,
    greens,
    interpolate,
    scatter,
)
from ._errors import GraphError
from ._frames import Block, Frame, read_frames, write_frames
from ._graph import Graph
from ._insar import insar_mask, invert_network
from ._items import Tensor, TensorSet
from ._kernels import Algorithm, das, das_sparse, rebaseline, truncate_rank
from ._keys import OutputFile
from ._native import version as __version__
from ._nodes import node
from ._optics import dot, outer_dot
from ._reports import Report, table
from ._session import Session, Stream
from ._time_series import time_series
from ._warnings import WcflowWarning
from .utils import angle, cdist, rect_dist

__all__ = [
    "Acquisition",
    "Algorithm",
    "Block",
    "Frame",
    "Graph",
    "GraphError",
    "InterpMode",
    "Interpolator",
    "OutputFile",
    "Report",
    "Session",
    "Stream",
    "Tensor",
    "TensorSet",
    "WcflowWarning",
    "__version__",
    "angle",
    "beamform",
    "cdist",
    "contiguous_copy",
    "das",
    "das_sparse",
    "dot",
    "einsum",
    "gather",
    "greens",
    "insar_mask",
    "interpolate",
    "invert_network",
    "node",
    "outer_dot",
    "read_acquisition",
    "read_frames",
    "rebaseline",
    "rect_dist",
    "run",
    "scatter",
    "table",
    "time_series",
    "truncate_rank",
    "utils",
    "write_frames",
]
