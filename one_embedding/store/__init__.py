"""The table engine: rows, where they live, and their snapshots. It sees arrays, never tensors."""
