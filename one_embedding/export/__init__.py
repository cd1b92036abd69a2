"""Tables outside training: exports in other formats, deltas, imports, and tools that need no module."""
