"""References for Fourier transforms and windows."""

from collections.abc import Callable
from typing import Any

import torch
from torch.signal import windows

from pytest_fluxperf.workloads.paddle_api.names import rows
from pytest_fluxperf.workloads.paddle_api.references.common import NoReference, Table, as_list

_TRANSFORMS = ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")


def _transform(function: Callable[..., Any], x: Any, *settings: Any) -> Any:
    if x.numel():
        return function(x, *settings)
    # MKL refuses an empty batch.
    return torch.zeros_like(function(x.to("meta"), *settings), device=x.device) + x.sum().real


def _one_axis(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, n=None, axis=-1, norm="backward": _transform(function, x, n, axis, norm)


def _several_axes(function: Callable[..., Any], default: tuple[int, int] | None) -> Callable[..., Any]:
    return lambda x, s=None, axes=default, norm="backward": _transform(
        function, x, s, default if axes is None else axes, norm
    )


def _stft(
    x: Any,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Any = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
) -> Any:
    return torch.stft(x, n_fft, hop_length, win_length, window, center, pad_mode, normalized, onesided, True)


def _istft(
    x: Any,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Any = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool = True,
    length: int | None = None,
    return_complex: bool = False,
) -> Any:
    return torch.istft(x, n_fft, hop_length, win_length, window, center, normalized, onesided, length, return_complex)


def _taylor(count: int, lobes: int = 4, level: float = 30) -> Any:
    a = torch.acosh(torch.tensor(10 ** (level / 20), dtype=torch.float64)) / torch.pi
    m = torch.arange(1, lobes, dtype=torch.float64)
    zeros = lobes**2 / (a**2 + (lobes - 0.5) ** 2) * (a**2 + (m - 0.5) ** 2)
    others = (1 - m[:, None] ** 2 / m**2).fill_diagonal_(1).prod(1)
    weights = (-1) ** (m + 1) * (1 - m[:, None] ** 2 / zeros).prod(1) / (2 * others)
    waves = torch.cos(2 * torch.pi * m[:, None] * _centred(count) / count)
    return (1 + 2 * weights @ waves) / (1 + 2 * weights.sum())


def _centred(count: int) -> Any:
    return torch.arange(count, dtype=torch.float64) - (count - 1) / 2


def _radius(count: int) -> Any:
    """Return each sample's distance from the centre of the window: 0 in the middle and 1 at both ends."""
    return _centred(count).abs() / ((count - 1) / 2)


def _tukey(count: int, alpha: float = 0.5) -> Any:
    alpha = min(max(alpha, 1e-300), 1)
    return (1 + torch.cos(torch.pi * (_radius(count) - 1 + alpha).clamp(min=0) / alpha)) / 2


def _built_in(name: str) -> Callable[[int], Any]:
    return lambda count: getattr(windows, name)(count, dtype=torch.float64)


_WINDOWS: Table = {
    **{name: _built_in(name) for name in ("bartlett", "blackman", "cosine", "hamming", "hann", "nuttall")},
    "kaiser": lambda count, beta: windows.kaiser(count, beta=beta, dtype=torch.float64),
    "gaussian": lambda count, std: windows.gaussian(count, std=std, dtype=torch.float64),
    "exponential": lambda count, center=None, tau=1.0: torch.exp(
        -(_centred(count) if center is None else torch.arange(count) - center).abs().double() / tau
    ),
    "general_gaussian": lambda count, p, sig: torch.exp(-0.5 * (_centred(count) / sig).abs() ** (2 * p)),
    "triang": lambda count: 1 - _centred(count).abs() / ((count + count % 2) / 2),
    "bohman": lambda count: (1 - (r := _radius(count))) * torch.cos(torch.pi * r) + torch.sin(torch.pi * r) / torch.pi,
    "tukey": _tukey,
    "taylor": _taylor,
}


def _window(window: Any, win_length: int, fftbins: bool = True, dtype: Any = torch.float64) -> Any:
    name, *parameters = as_list(window)
    if name not in _WINDOWS:
        raise NoReference(f"no reference for the window '{name}'")
    if win_length <= 1:
        return torch.ones(win_length, dtype=dtype)
    return _WINDOWS[name](win_length + fftbins, *parameters)[:win_length].to(dtype)


_TABLE: Table = {
    **{f"fft.{name}": _one_axis(getattr(torch.fft, name)) for name in _TRANSFORMS},
    **{f"fft.{name}2": _several_axes(getattr(torch.fft, f"{name}2"), (-2, -1)) for name in _TRANSFORMS},
    **{f"fft.{name}n": _several_axes(getattr(torch.fft, f"{name}n"), None) for name in _TRANSFORMS},
    "fft.fftfreq": lambda n, d=1.0, dtype=None: torch.fft.fftfreq(n, d, dtype=dtype),
    "fft.rfftfreq": lambda n, d=1.0, dtype=None: torch.fft.rfftfreq(n, d, dtype=dtype),
    "fft.fftshift": lambda x, axes=None: torch.fft.fftshift(x, axes),
    "fft.ifftshift": lambda x, axes=None: torch.fft.ifftshift(x, axes),
    "signal.stft": _stft,
    "signal.istft": _istft,
    "audio.functional.get_window": _window,
}
ROWS = rows("", _TABLE)
