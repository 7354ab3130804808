"""The exceptions, which the extension modules raise too."""


class GraphError(RuntimeError):
    """A run failed. Its text is the command's message."""


class GraphOutOfMemory(GraphError, MemoryError):
    """A run in a session ran out of memory."""


class OutOfMemory(ValueError, MemoryError):
    """A function ran out of memory."""
