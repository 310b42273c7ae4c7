"""Turns a WAV file into a spectrogram: time runs to the right, frequency upward, and louder is brighter.

With no file it first writes one, of a tune over a rising whistle.
"""

import argparse
import struct
import wave
import zlib
from pathlib import Path

import numpy as np
import numpy.typing as npt

import warploom as wl

DYNAMIC_RANGE_DB = 80
MAX_COLUMNS = 4096
# From silent to loud.
PALETTE = [(0, 0, 8), (70, 15, 110), (185, 55, 85), (250, 145, 20), (255, 255, 200)]


def compose(path: Path, rate: int = 16000) -> None:
    notes = np.array([0, 4, 7, 12, 7, 4, 5, 9, 12, 17, 12, 0])
    t = np.arange(len(notes) * rate // 3) / rate
    note, age = np.divmod(t * 3, 1)
    pitch = 440 * 2 ** (notes[note.astype(int)] / 12)
    tune = sum(np.sin(2 * np.pi * k * pitch * age / 3) / k**2 for k in range(1, 7)) * np.exp(-5 * age)
    whistle = 0.05 * np.sin(2 * np.pi * (200 * t + 140 * t**3))
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes((16000 * (tune + whistle)).astype("<i2").tobytes())


def read_wav(path: Path) -> tuple[wl.Array, int]:
    """The mean of the channels, and the sampling rate."""
    with wave.open(str(path)) as file:
        width, channels, rate = file.getsampwidth(), file.getnchannels(), file.getframerate()
        raw = np.frombuffer(file.readframes(file.getnframes()), np.uint8).reshape(-1, channels, width)
    # Samples of every width become the top bytes of an int32. Only those of 8 bits are unsigned.
    words = np.zeros((*raw.shape[:2], 4), np.uint8)
    words[..., 4 - width :] = raw ^ 128 if width == 1 else raw
    return wl.mean(wl.asarray(words.view("<i4")[..., 0]) / 2**31, axis=1), rate


def spectrogram(sound: wl.Array, window: int) -> wl.Array:
    """Loudness from 0 to 1, as [frames, window // 2 + 1]."""
    hop = max(window // 4, sound.size // MAX_COLUMNS, 1)
    frames = wl.sliding_window_view(sound, window)[::hop]
    hann = 0.5 - 0.5 * wl.cos(wl.arange(window) * (2 * np.pi / window))
    decibels = 20 * wl.log10(wl.abs(wl.fft.rfft(frames * hann)) + 1e-12)
    return wl.clip(1 + (decibels - wl.max(decibels)) / DYNAMIC_RANGE_DB, 0, 1)


def write_png(path: Path, levels: npt.NDArray[np.uint8]) -> None:
    def chunk(tag: bytes, body: bytes) -> bytes:
        return struct.pack(">I", len(body)) + tag + body + struct.pack(">I", zlib.crc32(tag + body))

    stops = np.linspace(0, 255, len(PALETTE))
    colours = np.stack([np.interp(np.arange(256), stops, channel) for channel in zip(*PALETTE)], axis=1)
    header = struct.pack(">IIBBBBB", levels.shape[1], levels.shape[0], 8, 3, 0, 0, 0)
    rows = np.pad(levels, ((0, 0), (1, 0)))  # each starts with the number of its filter: none
    chunks = {b"IHDR": header, b"PLTE": colours.astype(np.uint8).tobytes(), b"IDAT": zlib.compress(rows.tobytes())}
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*item) for item in (chunks | {b"IEND": b""}).items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sound", nargs="?", type=Path, help="a PCM WAV file")
    parser.add_argument("-o", "--output", type=Path, default=Path("spectrogram.png"))
    parser.add_argument("--window", type=int, default=512, help="samples in each transform; any number will do")
    options = parser.parse_args()

    path = options.sound or options.output.with_suffix(".wav")
    if options.sound is None and not path.exists():
        compose(path)
    try:
        sound, rate = read_wav(path)
    except (OSError, EOFError, wave.Error) as error:
        parser.error(f"cannot read {path} as a PCM WAV file: {error}")
    if not 2 <= options.window <= sound.size:
        parser.error(f"--window is {options.window}; it must be from 2 to the sound's {sound.size} samples")

    loudness = spectrogram(sound, options.window)
    write_png(options.output, (loudness.T[::-1] * 255).astype("uint8").numpy())
    strongest = wl.fft.rfftfreq(options.window, 1 / rate).numpy()[wl.argmax(wl.mean(loudness, axis=0)).item()]
    print(f"{options.output}: {sound.size / rate:.1f} s, 0 to {rate // 2} Hz, strongest near {strongest:.0f} Hz")


if __name__ == "__main__":
    main()
