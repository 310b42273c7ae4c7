import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.programs import run

pytest.importorskip("torch")


def test_two_ranks_under_fsdp2_match_pytorch_s_adamw(tmp_path):
    script = Path(__file__).with_name("fsdp_ranks.py")
    loopback = "lo" if sys.platform == "linux" else "lo0"
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda rank: run(sys.executable, script, rank, tmp_path, GLOO_SOCKET_IFNAME=loopback), "01"))
