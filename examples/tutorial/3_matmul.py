"""A matmul on the device's matrix units (tensor cores), with an ending of its own."""

import warploom as wl
from warploom import kernel as k


@k.kernel
def causal_matmul(product: k.Product, scale: wl.Expr) -> None:
    # Each workgroup makes one tile of the result, whose sums stay in registers throughout.
    tile = product.tile(k.group_id())
    sums = product.zeros()
    # Slabs of a and b pass through shared memory, and later ones are copied while these are multiplied. The instruction
    # is the device's own: mma.sync, MFMA, WMMA, a cooperative matrix, or plain multiply-adds.
    product.stream(tile, lambda a, b: sums.mma(a, b))

    def ending(value: wl.Expr, row: wl.Expr, column: wl.Expr) -> wl.Expr:
        return k.select(tile.column + column <= tile.row + row, value * scale, 0)

    product.store(tile, sums.values().map(ending))


def lower_triangle(a: wl.Array, b: wl.Array, scale: float = 1.0) -> wl.Array:
    """That of scale * a @ b."""
    out = wl.empty((a.shape[0], b.shape[1]), dtype=a.dtype, device=a.device)
    # The plan fits the tiles and the pipeline to this device and these shapes.
    plan = k.plan_product(out, a, b)
    causal_matmul.launch(plan.workgroups, plan, scale)
    return out


if __name__ == "__main__":
    x = wl.asarray([[1, 2, 0], [3, 1, 4]], dtype="float16")
    print(*(f"{value:g}" for value in lower_triangle(x, x.T, 0.5).reshape(-1).tolist()))
