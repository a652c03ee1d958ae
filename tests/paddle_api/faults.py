"""Wrong kernels, by name. Each is given Paddle's own function and returns its replacement."""

import os
import signal
import time

import paddle


def hoard(function):
    return lambda *args: [b"x" * 2**26 for _ in range(1000)]


def flaky(function):
    calls = []
    return lambda x: (calls.append(0), paddle.nextafter(function(x), x + 9) if len(calls) % 2 else function(x))[1]


def no_gradient_at_zero(function):
    def faulty(x):
        x = x * 1
        if (x == 0).any() and not x.stop_gradient:
            x.register_hook(lambda gradient: 1 / 0)
        return function(x)

    return faulty


def first_of_equals(x, y):
    first, second = x.astype("float32"), y.astype("float32")
    return paddle.where(first >= second, first, second).astype(x.dtype)


FAULTS = {
    "zeros": lambda f: lambda *args, **keys: f(*args, **keys) * 0,
    "one per cent": lambda f: lambda *args: f(*args) * 1.01,
    "five per cent": lambda f: lambda *args: f(*args) * 1.05,
    "plus one": lambda f: lambda *args: f(*args) + 1,
    "or": lambda f: paddle.logical_or,
    "nothing": lambda f: lambda x, *args: x,
    "negated": lambda f: lambda x: not f(x),
    "gradient": lambda f: lambda x, *args: f(x + (x - x.detach()) * 99, *args),
    "no gradient": lambda f: lambda x: f(x).detach(),
    "single precision": lambda f: lambda x: f(x.astype("float32")).astype(x.dtype),
    "wider": lambda f: lambda x: f(x).astype("float64"),
    "nan": lambda f: lambda x: f(x) + (x * 0) / 0,
    "finite": lambda f: lambda *args: f(*args).clip(-1e30, 1e30),
    "other sign": lambda f: lambda *args: -f(*args),
    "last row": lambda f: lambda x: [*f(x)[:-1], f(x)[0]],
    "other rate": lambda f: lambda x, p: f(x, p + 0.05),
    "segfault": lambda f: lambda *args: os.kill(os.getpid(), signal.SIGSEGV),
    "hang": lambda f: lambda *args: time.sleep(3600),
    "hoard": hoard,
    "flaky": flaky,
    "no gradient at zero": no_gradient_at_zero,
    "last bit": lambda f: lambda x: f(x) + (paddle.nextafter(f(x), f(x) + 1).detach() - f(x).detach()),
    "drops NaN": lambda f: lambda x: paddle.where(x.isnan(), paddle.zeros_like(x), f(x)),
    "drops NaN in a graph": lambda f: lambda x: (f if paddle.in_dynamic_mode() else FAULTS["drops NaN"](f))(x),
    "no negative zero": lambda f: lambda x: f(x) + paddle.zeros_like(x),
    "flushes denormals": lambda f: lambda x: f(paddle.where(x.abs() < 1.1e-38, x * 0, x)),
    "clamps denormals": lambda f: lambda x: f(paddle.where((x > 0) & (x < 1.1e-38), x * 0 + 1.2e-38, x)),
    "first of equals": lambda f: first_of_equals,
    "last of equals": lambda f: lambda x: x.size - 1 - f(x.flip(0)),
    "segfault on NaN": lambda f: lambda x: os.kill(os.getpid(), signal.SIGSEGV) if x.isnan().any() else f(x),
    "drops NaN, or segfault in training": lambda f: (
        lambda x: FAULTS["drops NaN" if x.stop_gradient else "segfault on NaN"](f)(x)
    ),
    "raises in a graph": lambda f: lambda x, **keys: f(x) if paddle.in_dynamic_mode() else 1 / 0,
    "raises": lambda f: lambda *args: 1 / 0,
    "double gradient": lambda f: lambda x: f(x.astype("float32") * 2 - x.detach().astype("float32")).astype(x.dtype),
    "eager only": lambda f: lambda x: f(x) if paddle.in_dynamic_mode() else f(x) * 0,
}


def plant(api, fault):
    *path, name = api.split(".")[1:]
    owner = paddle
    for part in path:
        owner = getattr(owner, part)
    original = getattr(owner, name)
    setattr(owner, name, FAULTS[fault](original))
    return lambda: setattr(owner, name, original)
