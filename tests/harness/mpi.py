"""Starting several ranks on this machine, with their traffic on loopback."""

import os
import shutil
import subprocess

import pytest

_ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",  # containers forbid it
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


def mpirun(ranks, *command, timeout=120, **environment):
    """Returns the finished process, with its output as text. Skips the test without Open MPI."""
    if shutil.which("mpirun") is None:
        pytest.skip("needs Open MPI's mpirun")
    options = ["--oversubscribe", "--bind-to", "none", "--timeout", str(timeout), "-np", str(ranks)]
    return subprocess.run(
        ["mpirun", *options, *map(str, command)],
        env=os.environ | _ENVIRONMENT | environment,
        capture_output=True,
        text=True,
    )


def mpich_run(ranks, *command, timeout=120):
    """Likewise with MPICH's launcher, by the name that Debian gives it."""
    if shutil.which("mpirun.mpich") is None:
        pytest.skip("needs MPICH's mpirun")
    environment = {"MPIEXEC_TIMEOUT": str(timeout), "UCX_TLS": "self,sysv", "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run(
        ["mpirun.mpich", "-hosts", "127.0.0.1", "-np", str(ranks), *map(str, command)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
