"""Tables on disk: segments, manifests and their commit, and OneFlow's format."""
