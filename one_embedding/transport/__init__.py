"""Collectives on arrays: MPI carries the host's, and NCCL a GPU's. One process needs neither."""
