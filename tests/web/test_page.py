"""The demo page's three panels, on each device, against NumPy and SciPy."""

import re

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from harness.programs import ROOT

HELPERS = """
globalThis.find = (selector) => document.querySelector(selector);
globalThis.until = async (condition) => {
  while (!condition()) {
    if (find("#notice").textContent) throw new Error(find("#notice").textContent);
    await new Promise((resolve) => setTimeout(resolve, 50));
  }
};
globalThis.settled = (panel) => until(() => find(panel).ariaBusy === "false");
globalThis.slide = (name, value) => {
  const input = Object.assign(find(`[name=${name}]`), { value });
  input.dispatchEvent(new Event("input", { bubbles: true }));
};
"""


@pytest.fixture(scope="module", params=["webgpu", "cpu"])
def page(request, tab, address, site):
    tab.send("Emulation.setDeviceMetricsOverride", width=1180, height=1000, deviceScaleFactor=1, mobile=False)
    tab.open(f"{address}site/?device={request.param}", HELPERS)
    for panel in ("#spectrogram", "#sweep", "#digits"):
        tab.run(f"await until(() => find('{panel} .time').value)")
    tab.run("""
      await until(() => find("#spectrogram").ariaBusy === "false" && (find("[name=pause]").click(), true));
      // The first run of each panel includes compiling its kernels.
      slide("tone", find("[name=tone]").value), await settled("#spectrogram");
      slide("time", find("[name=time]").value), await settled("#sweep");
      find("[name=next]").click(), await settled("#digits")""")
    assert tab.run("return find('nav [aria-current]').textContent") == request.param
    (site.parent / f"page-{request.param}.png").write_bytes(tab.screenshot())
    return tab


def test_the_spectrogram_finds_the_tone(page):
    for hertz in (500, 2875):
        shown, row = page.run(f"""
          slide("tone", {hertz});
          await settled("#spectrogram");
          const canvas = find("#spectrogram canvas");
          const {{ data }} = canvas.getContext("2d").getImageData(100, 0, 1, canvas.height);
          const greens = data.filter((_, i) => i % 4 === 1);
          return [find("#spectrogram .result b").textContent, greens.indexOf(Math.max(...greens))]""")
        assert (shown, row) == (f"{hertz} Hz", 256 - hertz * 512 // 8000)


def test_the_microphone_takes_the_place_of_the_tone(page):
    assert (
        page.run("""
      find("[name=listen]").click();
      await until(() => find("[name=tone]").disabled);
      slide("tone", 3750);
      await settled("#spectrogram");
      find("[name=listen]").click();
      return find("#spectrogram .result b").textContent""")
        != "3750 Hz"
    )


@pytest.mark.parametrize("damping, force, time", [(0.2, 0.15, 10), (0.5, 0.4, 3)])
def test_the_sweep_counts_what_scipy_counts(page, damping, force, time):
    shown, width, height = page.run(f"""
      slide("damping", {damping}), slide("force", {force}), slide("time", {time});
      await settled("#sweep");
      return [find("#sweep .result b").textContent, find("#sweep canvas").width, find("#sweep canvas").height]""")

    def duffing(t, state):
        x, v = state.reshape(2, -1)
        return np.concatenate([v, x - x**3 - damping * v + force * np.cos(t)])

    starts = np.ravel(np.meshgrid(np.linspace(-3, 3, width), np.linspace(2, -2, height)))
    ends = solve_ivp(duffing, (0, time), starts, t_eval=[time], rtol=1e-7, atol=1e-9).y[: width * height]
    # The page rounds to 0.1, and a step of 0.1 moves a few balls that end near the ridge.
    assert float(shown.rstrip("%")) == pytest.approx(100 * np.mean(ends > 0), abs=0.1)


def test_the_digits_are_the_nearest(page):
    images, labels = (np.load(ROOT / f"examples/digits/digits_{name}.npy") for name in ("images", "labels"))
    guess, found = page.run("""return [find(".guess").textContent,
      Array.from(document.querySelectorAll("#digits li"), (item) => [item.title, item.textContent])]""")
    query = 4
    distances = np.linalg.norm(images.astype(float) - images[query], axis=1)
    rows = 100 + np.argsort(distances[100:], kind="stable")[:10]
    assert found == [[f"image {row}", f"{distances[row]:.1f}"] for row in rows]
    assert int(guess) == labels[query]


def test_a_drawn_digit_is_recognised(page):
    left, top, side = page.run("const box = find('#pad').getBoundingClientRect(); return [box.x, box.y, box.width]")
    ring = [(0.5 + 0.2 * np.sin(turn), 0.5 - 0.35 * np.cos(turn)) for turn in np.linspace(0, 2 * np.pi, 16)]
    for kind, (x, y) in [("mousePressed", ring[0]), *(("mouseMoved", p) for p in ring), ("mouseReleased", ring[0])]:
        page.send("Input.dispatchMouseEvent", type=kind, x=left + side * x, y=top + side * y, button="left", buttons=1)
    assert page.run("await settled('#digits'); return find('.guess').textContent") == "0"


def test_clearing_outlasts_a_search_in_progress(page):
    assert page.run("""
      find("[name=next]").click(), find("[name=clear]").click();
      await settled("#digits");
      return [find(".guess").textContent, find("#digits ol").children.length]""") == ["", 0]


@pytest.mark.parametrize(
    "query, prelude, notice",
    [
        ("", "", "WebGPU runs in software"),
        ("?device=webgpu", "delete Navigator.prototype.gpu", "Running on cpu, since .* does not offer WebGPU"),
        ("?device=<b>tpu</b>", "", "'<b>tpu</b>' is not a back end"),
    ],
)
def test_the_page_says_why_it_runs_on_cpu(tab, address, query, prelude, notice):
    tab.open(f"{address}site/{query}", HELPERS + prelude)
    shown, device, guess = tab.run("""
      while (!find(".guess").textContent) await new Promise((resolve) => setTimeout(resolve, 50));
      return ["#notice", "nav [aria-current]", ".guess"].map((selector) => find(selector).textContent)""")
    assert re.search(notice, shown)
    assert (device, guess) == ("cpu", "3")
