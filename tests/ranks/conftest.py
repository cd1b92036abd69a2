import pytest

from benchmarks import launching


@pytest.fixture(autouse=True, scope="module")
def needs_mpi():
    pytest.importorskip("mpi4py")
    if not launching.is_available():
        pytest.skip("there is no mpiexec")
