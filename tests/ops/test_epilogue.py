import pytest

import warploom as wl


def test_an_epilogue_costs_no_launch_and_a_fused_one_is_traced_once(device):
    traces = []
    scaled = wl.fuse(lambda total, bits: traces.append(0) or total * 2**-bits)
    a = wl.full((16, 16), 2.0)
    with wl.forced_plan({"matmul": "portable"}):
        assert len(wl.observe_plan(lambda: wl.gemm(a, a, epilogue=scaled, extra=(3,))).launches) == 1
        before = len(traces)
        assert wl.gemm(a, a, epilogue=scaled, extra=4)[0, 0].item() == 4
    assert len(traces) == before


def test_extra_may_be_out_or_its_transpose(device):
    a, out = wl.asarray([[1.0, 0], [0, 1]]), wl.asarray([[1.0, 2], [3, 4]])
    wl.gemm(a, a, epilogue=lambda total, x, y: total + x * y, extra=(out, out.T), out=out)
    assert out.tolist() == [[2, 6], [6, 17]]


def test_a_convolution_takes_an_activation_alone(device):
    x, w = wl.asarray([[1.0, -2, 4]]), wl.ones((1, 1, 2))
    assert wl.conv1d(x, w, activation="relu").tolist() == [[0, 2]]
    assert wl.conv1d(x, w, epilogue=wl.maximum, extra=([-3, 5],)).tolist() == [[-1, 5]]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"extra": (1,)}, "extra is for an epilogue"),
        ({"epilogue": "relu"}, "epilogue must be a function"),
        ({"epilogue": wl.add, "extra": ([1, 2, 3],)}, r"array of \[3\], which does not broadcast to .*\[2, 2\]"),
        ({"epilogue": lambda x: (x, x)}, "must return one value"),
        ({"epilogue": lambda x: x - wl.mean(x)}, "only a fused function can reduce"),
        ({"epilogue": lambda x: x * 1j}, "gives complex64 for a result of float32"),
    ],
)
def test_bad_epilogues_are_named(keywords, message):
    a = wl.ones((2, 2), device="cpu")
    with pytest.raises(wl.Error, match=message):
        wl.gemm(a, a, **keywords)
