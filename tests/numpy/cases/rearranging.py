from tests.numpy.table import COMPLEX, Case, Operand

ANY, MATRIX, CUBE = Operand(), Operand("m n"), Operand("k m n")


def view(name, function, operand=ANY, **options):
    return Case(name, function, operand, gradient=True, tolerance=0, **options)


CASES = [
    view("reshape", lambda xp, a: (xp.reshape(a, -1), xp.reshape(a, (1, a.size), copy=True))),
    view("reshape", lambda xp, a: [a.reshape(len(a), -1, order=order) for order in "CFA"], CUBE),
    Case("reshape", lambda xp, a: xp.reshape(a, (-1,), copy=False), CUBE, skip=("compiled",)),
    Case("reshape", lambda xp, a: a.reshape(7, 11), ANY, raises=True),
    view(
        "ravel", lambda xp, a: [(xp.ravel(a, order), a.flatten(order)) for order in "CFAK"], Operand("n ...")
    ),
    view("ravel", lambda xp, a: (a[::2].ravel(), a[0, ...].ravel()), Operand("N")),
    view("transpose", lambda xp, a: (xp.transpose(a), a.T, a.transpose())),
    view(
        "transpose",
        lambda xp, a: (xp.permute_dims(a, (1, -1, 0)), a.transpose(2, 0, 1)),
        CUBE,
        covers=["permute_dims"],
    ),
    view("matrix_transpose", lambda xp, a: (xp.matrix_transpose(a), a.mT), Operand("... m n")),
    view("swapaxes", lambda xp, a: (xp.swapaxes(a, 0, -1), a.swapaxes(1, 1)), CUBE),
    Case("swapaxes", lambda xp, a: xp.swapaxes(a, 0, 2), ANY, raises=True),
    view("moveaxis", lambda xp, a: (xp.moveaxis(a, 0, -1), xp.moveaxis(a, (0, 2), (1, 0))), CUBE),
    view("rollaxis", lambda xp, a: [xp.rollaxis(a, 1, start) for start in range(-3, 4)], CUBE),
    view("squeeze", lambda xp, a: (xp.squeeze(a), a.squeeze(0), xp.squeeze(a, (0, -1))), Operand("1 ... 1")),
    Case("squeeze", lambda xp, a: xp.squeeze(a, 0), ANY),
    view("expand_dims", lambda xp, a: (xp.expand_dims(a, -1), xp.expand_dims(a, (0, -1)))),
    view(
        "atleast_1d",
        lambda xp, a: (xp.atleast_1d(a), xp.atleast_2d(a, a), xp.atleast_3d(a)),
        covers=["atleast_2d", "atleast_3d"],
    ),
    view("broadcast_to", lambda xp, a: xp.broadcast_to(a, (2, *a.shape[:-1], 3)), Operand("... 1")),
    Case(
        "broadcast_arrays",
        lambda xp, a, b: xp.broadcast_arrays(a, b),
        Operand("~"),
        Operand("~"),
        gradient=True,
    ),
    view("flip", lambda xp, a: (xp.flip(a), xp.flip(a, ()))),
    view(
        "flip",
        lambda xp, a: (xp.flip(a, (0, -1)), xp.flipud(a), xp.fliplr(a)),
        CUBE,
        covers=["flipud", "fliplr"],
    ),
    view("rot90", lambda xp, a: [xp.rot90(a, k, (2, 0)) for k in range(-1, 4)], CUBE),
    view("diagonal", lambda xp, a: [xp.diagonal(a, k, 2, 0) for k in (-5, -1, 0, 1)] + [a.diagonal()], CUBE),
    view("real", lambda xp, a: (xp.real(a), xp.imag(a), a.real, a.imag, a.conj()), covers=["imag"]),
    Case("ndarray.view", lambda xp, a: (a.view(), a.view(a.real.dtype)), Operand("n", COMPLEX)),
]
