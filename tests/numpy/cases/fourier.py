"""`numpy.fft`."""

from tests.numpy.table import ALL, REAL, Case, Operand


def dtypes_for(name):
    return REAL if name.startswith(("rfft", "ihfft")) else ALL


def along_one_axis(name):
    def call(xp, a):
        f = getattr(xp.fft, name)
        return f(a), f(a, 7, 0, "ortho"), f(a, 2, norm="forward")

    return Case(
        f"fft.{name}", call, Operand("K N", dtypes_for(name), special=False), gradient=True, tolerance=10
    )


def along_axes(name):
    def call(xp, a):
        f = getattr(xp.fft, name)
        return f(a), f(a, (-1, 5), (2, 0), "ortho")

    return Case(
        f"fft.{name}", call, Operand("K M N", dtypes_for(name), special=False), gradient=True, tolerance=10
    )


def into(xp, a):
    out = xp.zeros(a.shape, "complex128")
    return xp.fft.fft(a, out=out), out


def shifts(xp, a):
    return xp.fft.fftshift(a), xp.fft.ifftshift(a), xp.fft.fftshift(a, -1), xp.fft.ifftshift(a, (0,))


def frequencies(xp, d):
    return xp.fft.fftfreq(5), xp.fft.fftfreq(6, d), xp.fft.rfftfreq(7, d), xp.fft.rfftfreq(4, 0.5)


CASES = [
    *map(along_one_axis, ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")),
    *map(along_axes, ("fft2", "ifft2", "rfft2", "irfft2", "fftn", "ifftn", "rfftn", "irfftn")),
    Case("fft.fft", lambda xp, a: xp.fft.fft(a, 3), Operand("... n", special=False)),
    Case("fft.fft", into, Operand("m n", ("float64",), special=False), gradient=True),
    Case("fft.fft", lambda xp, a: xp.fft.fft(a, norm="none"), Operand("N"), raises=True),
    Case("fft.fftshift", shifts, Operand("n ..."), gradient=True, covers=["fft.ifftshift"]),
    Case(
        "fft.fftfreq", frequencies, Operand("", ("float64",), low=1), gradient=True, covers=["fft.rfftfreq"]
    ),
]
