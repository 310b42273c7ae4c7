"""A first kernel in Python: each thread averages one pixel with its neighbours."""

import warploom as wl
from warploom import kernel as k


# The function runs once, to be traced: its values stand for what a thread will hold. `k.when` and `k.loop` run on the
# device, while Python's own `if` and `for` run now. Arrays and numbers come by position, and constants by keyword.
@k.kernel(workgroup_size=256)
def blur(out: k.Memory, image: k.Memory, *, radius: int) -> None:
    rows, columns = image.shape
    i = k.global_id()
    with k.when(i < image.size):  # the last workgroup has threads to spare
        row, column = i // columns, i % columns
        total, count = k.Var(0.0), k.Var(0)
        for y in k.loop(k.max(row - radius, 0), k.min(row + radius + 1, rows)):
            for step in range(-radius, radius + 1):  # unrolled, since `radius` is a constant
                x = column + step
                inside = (x >= 0) & (x < columns)
                # `select` evaluates both sides, so `k.select(inside, image[y, x], 0)` would read past the edge.
                total += k.select(inside, image[y, wl.clip(x, 0, columns - 1)], 0)
                count += inside
        out[i] = total / count


def blurred(image: wl.Array, radius: int = 1) -> wl.Array:
    out = wl.empty_like(image)
    blur.launch(-(-image.size // blur.workgroup_size), out, image, radius=radius)
    return out


if __name__ == "__main__":
    spot = wl.asarray([[36.0, 0, 0], [0, 0, 0], [0, 0, 0]])
    print(*(f"{value:g}" for value in blurred(spot).reshape(-1).tolist()))
    # The same kernel for an API that this machine need not have.
    print(blur.source("metal", spot, spot, radius=1).count("kernel void blur"))
