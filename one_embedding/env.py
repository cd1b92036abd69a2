"""This process's place among the ranks. It is the only one."""

from .core.placements import RANK, WORLD_SIZE, placement

__all__ = [
    "all_device_placement", "get_local_rank", "get_node_size", "get_rank", "get_world_size", "init_rdma",
    "rdma_is_initialized",
]  # fmt: skip


def get_world_size() -> int:
    """Return the number of ranks."""
    return WORLD_SIZE


def get_rank() -> int:
    """Return this process's rank."""
    return RANK


def get_local_rank() -> int:
    """Return this process's number on its machine."""
    return RANK


def get_node_size() -> int:
    """Return the number of machines."""
    return 1


def all_device_placement(device_type: str) -> placement:
    """Return the placement on every rank."""
    return placement.all(device_type)


def init_rdma() -> None:
    """Only a hint, which changes nothing: one rank uses no network."""


def rdma_is_initialized() -> bool:
    """Say whether RDMA is in use, which it never is on one rank."""
    return False
