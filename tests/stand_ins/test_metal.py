"""The metal host code, on the stand-in, which also stops at any message that breaks a rule of Metal's."""

import functools
import re

import pytest

from harness.programs import BUILD
from harness.stand_ins import FOLDER, script_under, under

on_metal = functools.partial(script_under, "metal")

OBJECTIVE_C = f"""
        metal = ctypes.CDLL("{FOLDER}/libstand_in.so")
        metal.sel_registerName.restype = metal.MTLCopyAllDevices.restype = metal.objc_msgSend.restype = ctypes.c_void_p
        def send(receiver, selector, *numbers):
            return metal.objc_msgSend(*map(ctypes.c_void_p, (receiver, metal.sel_registerName(selector), *numbers)))
"""


def test_it_is_the_default_device_and_tells_its_limits():
    on_metal("""
        del os.environ["WARPLOOM_DEVICE"]
        assert wl.default_device().backend in ("cuda", "hip", "metal")
        info = wl.Device("metal").info
        assert (info.max_shared_bytes, info.max_buffer_bytes, info.capabilities.float64) == (32768, 2 << 30, False)
        assert [str(unit.operand_dtype) for unit in info.matrix_units] == ["float16", "bfloat16"]
    """)


@pytest.mark.parametrize(("fault", "reason"), [("old", "macOS 14 or later"), ("intel", "an M1 or later")])
def test_a_mac_that_will_not_do_says_why(fault, reason):
    script = f"with pytest.raises(wl.Unsupported, match='{reason}'): wl.Device('metal')"
    on_metal(script, STAND_IN_FAULT=fault)


def test_launches_and_uploads_share_command_buffers():
    script = """
        x = wl.zeros(10)
        x.numpy()
        os.environ["STAND_IN_LOG"] = "1"
        for step in range(40):
            x += wl.asarray(np.full(10, step, np.float32))
        assert x.numpy()[0] == 780
    """
    # The first upload finds the queue idle, and is only a copy on the host.
    assert re.findall(r"committed (\d+)", on_metal(script, WARPLOOM_POISON="0").stdout) == ["32", "32", "15"]


def test_memory_is_bounded_and_nothing_leaks():
    on_metal(
        OBJECTIVE_C
        + """
        def work():
            x = wl.zeros(10)
            for step in range(1000):
                x += wl.asarray(np.full(10, step, np.float32))
            with pytest.raises(wl.OutOfMemory, match="macOS recommends"):
                [wl.empty(1 << 28) for _ in range(5)]
            assert x.numpy()[0] == 499500
            del x
            wl.empty_cache()
            return metal.stand_in_living_objects()
        assert work() == work()
        """,
        WARPLOOM_POISON="0",
    )


def test_a_failed_command_buffer_is_raised_by_every_later_call():
    on_metal("""
        x = wl.ones(3) + 1
        os.environ["STAND_IN_FAULT"] = "lost"
        with pytest.raises(wl.DeviceError, match="Metal could not finish queued work.*the stand-in failed"):
            x.numpy()
        del os.environ["STAND_IN_FAULT"]
        with pytest.raises(wl.DeviceError, match="the stand-in failed"):
            x + 1
    """)


def test_pipelines_come_from_the_disk_cache(tmp_path):
    def compiles(**more):
        settings = {"WARPLOOM_CACHE_DIR": str(tmp_path), "WARPLOOM_SELF_CHECK": "off", "STAND_IN_LOG": "1"}
        script = "assert wl.exp2(wl.asarray([3.0])).item() == 8"
        return on_metal(script, **settings | more).stdout.count("compiled a pipeline")

    assert [compiles(), compiles(), compiles(STAND_IN_BUILD="2"), compiles(STAND_IN_FAULT="archive")] == [1, 0, 1, 1]
    assert compiles(WARPLOOM_CACHE_DIR="off") == compiles(WARPLOOM_CACHE_DIR="/dev/null/unwritable") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["kernels"]


def test_hand_written_source():
    on_metal('''
        source = """
            #include <metal_stdlib>
            kernel void leaky(device const float* x [[buffer(0)]], device float* y [[buffer(1)]],
                              constant float& slope [[buffer(2)]], constant int& n [[buffer(3)]],
                              uint i [[thread_position_in_grid]]) {
              if (int(i) < n) y[i] = x[i] > 0 ? x[i] : slope * x[i];
            }"""
        x = wl.arange(-300.0, 300.0)
        y = wl.SourceKernel("leaky", {"metal": source})(x, 0.5)
        assert y.numpy().tolist() == [max(i, i / 2) for i in range(-300, 300)]
        with pytest.raises(wl.CompileError, match=r"(?s)undeclared identifier 'slop'.*>    6 "):
            wl.SourceKernel("leaky", {"metal": source.replace("slope *", "slop *")})(x, 0.5)
        with pytest.raises(wl.Unsupported, match="needs 1024 threads .* has registers for 512"):
            wl.SourceKernel("leaky", {"metal": source}, workgroup_size=1024)(x, 0.5)
    ''')


def test_dlpack_shares_buffers():
    on_metal("""
        x = wl.arange(12.0).reshape(3, 4)
        assert x.__dlpack_device__() == (8, 0)
        y = wl.from_dlpack(x[1:, ::2])
        y += 100
        assert x.numpy()[1:].tolist() == [[104, 5, 106, 7], [108, 9, 110, 11]]

        # The two are seen to overlap.
        x = wl.arange(5000.0)
        wl.add(x[:-1], 0, out=wl.from_dlpack(x[1:]))
        assert x.numpy().tolist() == [0, *range(4999)]
        assert wl.from_dlpack(x[:0]).shape == (0,)
    """)


@pytest.mark.parametrize("options", [0, 32], ids=["shared", "private"])
def test_another_librarys_buffer(options):
    on_metal(
        OBJECTIVE_C
        + f"""
        capsule = wl.empty(10, dtype="uint8").__dlpack__()
        get_pointer = ctypes.pythonapi.PyCapsule_GetPointer
        get_pointer.restype, get_pointer.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
        # A DLTensor's first word is its data, and its sixth the offset.
        tensor = (ctypes.c_size_t * 6).from_address(get_pointer(capsule, b"dltensor"))
        device = send(metal.MTLCopyAllDevices(), b"objectAtIndex:", 0)
        tensor[0], tensor[5] = send(device, b"newBufferWithLength:options:", 256, {options}), 3
        x = wl.from_dlpack(capsule)
        x += wl.arange(10, dtype="uint8")
        if {options} == 0:
            # Its owner may use it as soon as our call returns.
            assert list(ctypes.string_at(send(tensor[0], b"contents"), 14)) == [0, 0, 0, *range(10), 0]
        assert x.numpy().tolist() == list(range(10))
        """
    )


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("y[0] = double(1);", "Metal has no double"),
        ("y[0] = 0.1;", "no suffix"),
        ("threadgroup float a[4]; device float* p = a;", "cannot initialize"),
        ("threadgroup float a[8193]; y[0] = a[0];", "exceeds the maximum"),
    ],
)
def test_the_stand_in_refuses_what_metal_would(body, complaint):
    on_metal(f"""
        source = "#include <metal_stdlib>\\nkernel void bad(device float* y [[buffer(0)]]) {{ {body} }}"
        with pytest.raises(wl.CompileError, match="{complaint}"):
            wl.SourceKernel("bad", {{"metal": source}}).launch(1, [], [wl.empty(1)])
    """)


def test_the_command_lists_it():
    assert re.search(r"\* metal:0 +Stand-in", under("metal", BUILD / "bin/warploom", "devices").stdout)
