# A fluxperf baseline. Points are [step, value], or [step, value, mean since the last point, count].
version: 1
case: paddle_api_bs1_fp32_1p
settings:
  network: paddle_api
  batch_size: 1
  precision: fp32
  devices: 1
  params:
    mode: accuracy
    configs: [paddle_api/*.txt]
    timeout: 2m
parts:
  paddle.Tensor.__add__:
    verdicts:
      paddle.Tensor.__add__(Tensor([5, 13],"float32"), 1.5, ): pass
  paddle.Tensor.__getitem__:
    verdicts:
      paddle.Tensor.__getitem__(Tensor([9, 7],"float32"), Tensor([5],"int64"), ): pass
      paddle.Tensor.__getitem__(Tensor([9, 7],"float32"), tuple(slice(None,None,-2),None,1,), ): pass
  paddle.Tensor.__mul__:
    verdicts:
      paddle.Tensor.__mul__(Tensor([5, 13],"float32"), 1.5, ): pass
  paddle.Tensor.__pow__:
    verdicts:
      paddle.Tensor.__pow__(Tensor([5, 13],"float32"), 1.5, ): pass
  paddle.Tensor.__radd__:
    verdicts:
      paddle.Tensor.__radd__(Tensor([5, 13],"float32"), 1.5, ): pass
  paddle.Tensor.__rsub__:
    verdicts:
      paddle.Tensor.__rsub__(Tensor([5, 13],"float32"), 1.5, ): pass
  paddle.Tensor.__rtruediv__:
    verdicts:
      paddle.Tensor.__rtruediv__(Tensor([5, 13],"float32"), 1.5, ): pass
  paddle.Tensor.__setitem__:
    verdicts:
      paddle.Tensor.__setitem__(Tensor([9, 7],"float32"), slice(1,4,None), Tensor([3, 7],"float32"), ): pass
  paddle.Tensor.__sub__:
    verdicts:
      paddle.Tensor.__sub__(Tensor([5, 13],"float32"), 1.5, ): pass
  paddle.Tensor.__truediv__:
    verdicts:
      paddle.Tensor.__truediv__(Tensor([5, 13],"float32"), 1.5, ): pass
  paddle.abs:
    verdicts:
      paddle.abs(Tensor([2, 3, 7],"float64"), ): pass
      paddle.abs(Tensor([5, 13],"float32"), ): pass
      paddle.abs(Tensor([5, 7],"complex64"), ): pass
  paddle.abs_:
    verdicts:
      paddle.abs_(Tensor([5, 13],"float32"), ): pass
  paddle.acos:
    verdicts:
      paddle.acos(Tensor([2, 3, 7],"float64"), ): pass
      paddle.acos(Tensor([5, 13],"float32"), ): pass
  paddle.acosh:
    verdicts:
      paddle.acosh(Tensor([2, 3, 7],"float64"), ): pass
      paddle.acosh(Tensor([5, 13],"float32"), ): pass
  paddle.add:
    verdicts:
      paddle.add(Tensor([3, 1, 7],"float64"), Tensor([3, 5, 7],"float64"), ): pass
      paddle.add(Tensor([5, 13],"float32"), Tensor([13],"float32"), ): pass
      paddle.add(Tensor([7, 11],"int32"), Tensor([11],"int32"), ): pass
      paddle.add(Tensor([7, 11],"int64"), Tensor([7, 11],"int64"), ): pass
  paddle.all:
    verdicts:
      paddle.all(Tensor([24, 5],"bool"), axis=1, ): pass
  paddle.allclose:
    verdicts:
      paddle.allclose(Tensor([5, 13],"float32"), Tensor([5, 13],"float32"), ): pass
  paddle.amax:
    verdicts:
      paddle.amax(Tensor([3, 5, 7],"float64"), axis=0, keepdim=True, ): pass
      paddle.amax(Tensor([6, 35],"float32"), axis=1, ): pass
  paddle.amin:
    verdicts:
      paddle.amin(Tensor([3, 5, 7],"float64"), axis=0, keepdim=True, ): pass
      paddle.amin(Tensor([6, 35],"float32"), axis=1, ): pass
  paddle.angle:
    verdicts:
      paddle.angle(Tensor([5, 7],"complex64"), ): pass
  paddle.any:
    verdicts:
      paddle.any(Tensor([24, 5],"bool"), axis=1, ): pass
  paddle.arange:
    verdicts:
      paddle.arange(1, 23, 3, ): pass
  paddle.argmax:
    verdicts:
      paddle.argmax(Tensor([3, 5, 7],"float64"), axis=0, keepdim=True, ): pass
      paddle.argmax(Tensor([6, 35],"float32"), axis=1, ): pass
  paddle.argmin:
    verdicts:
      paddle.argmin(Tensor([3, 5, 7],"float64"), axis=0, keepdim=True, ): pass
      paddle.argmin(Tensor([6, 35],"float32"), axis=1, ): pass
  paddle.argsort:
    verdicts:
      paddle.argsort(Tensor([5, 17],"float64"), axis=1, ): pass
  paddle.as_real:
    verdicts:
      paddle.as_real(Tensor([5, 7],"complex64"), ): pass
  paddle.asin:
    verdicts:
      paddle.asin(Tensor([2, 3, 7],"float64"), ): pass
      paddle.asin(Tensor([5, 13],"float32"), ): pass
  paddle.asinh:
    verdicts:
      paddle.asinh(Tensor([2, 3, 7],"float64"), ): pass
      paddle.asinh(Tensor([5, 13],"float32"), ): pass
  paddle.atan:
    verdicts:
      paddle.atan(Tensor([2, 3, 7],"float64"), ): pass
      paddle.atan(Tensor([5, 13],"float32"), ): pass
  paddle.atan2:
    verdicts:
      paddle.atan2(Tensor([5, 13],"float32"), Tensor([5, 13],"float32"), ): pass
  paddle.atanh:
    verdicts:
      paddle.atanh(Tensor([2, 3, 7],"float64"), ): pass
      paddle.atanh(Tensor([5, 13],"float32"), ): pass
  paddle.atleast_3d:
    verdicts:
      paddle.atleast_3d(Tensor([5, 7],"float32"), ): pass
  paddle.bernoulli:
    verdicts:
      paddle.bernoulli(Tensor([64, 129],"float32"), ): pass
  paddle.bincount:
    verdicts:
      paddle.bincount(Tensor([37],"int64"), ): pass
  paddle.bitwise_and:
    verdicts:
      paddle.bitwise_and(Tensor([7, 11],"int32"), Tensor([11],"int32"), ): pass
      paddle.bitwise_and(Tensor([7, 11],"int64"), Tensor([7, 11],"int64"), ): pass
  paddle.bitwise_left_shift:
    verdicts:
      paddle.bitwise_left_shift(Tensor([7, 11],"int32"), Tensor([11],"int32"), ): pass
      paddle.bitwise_left_shift(Tensor([7, 11],"int64"), Tensor([7, 11],"int64"), ): pass
  paddle.bitwise_not:
    verdicts:
      paddle.bitwise_not(Tensor([9, 11],"bool"), ): pass
  paddle.bitwise_or:
    verdicts:
      paddle.bitwise_or(Tensor([7, 11],"int32"), Tensor([11],"int32"), ): pass
      paddle.bitwise_or(Tensor([7, 11],"int64"), Tensor([7, 11],"int64"), ): pass
  paddle.bitwise_right_shift:
    verdicts:
      paddle.bitwise_right_shift(Tensor([7, 11],"int32"), Tensor([11],"int32"), ): pass
      paddle.bitwise_right_shift(Tensor([7, 11],"int64"), Tensor([7, 11],"int64"), ): pass
  paddle.bitwise_xor:
    verdicts:
      paddle.bitwise_xor(Tensor([7, 11],"int32"), Tensor([11],"int32"), ): pass
      paddle.bitwise_xor(Tensor([7, 11],"int64"), Tensor([7, 11],"int64"), ): pass
  paddle.bmm:
    verdicts:
      paddle.bmm(Tensor([3, 7, 5],"float32"), Tensor([3, 5, 9],"float32"), ): pass
  paddle.broadcast_to:
    verdicts:
      paddle.broadcast_to(Tensor([3, 1],"float32"), list[2,3,5,], ): pass
  paddle.cast:
    verdicts:
      paddle.cast(Tensor([5, 13],"float32"), "int32", ): pass
      paddle.cast(Tensor([5, 13],"int64"), Dtype(float64), ): pass
  paddle.cdist:
    verdicts:
      paddle.cdist(Tensor([5, 3],"float64"), Tensor([5, 3],"float64"), ): pass
  paddle.ceil:
    verdicts:
      paddle.ceil(Tensor([2, 3, 7],"float64"), ): pass
      paddle.ceil(Tensor([5, 13],"float32"), ): pass
  paddle.chunk:
    verdicts:
      paddle.chunk(Tensor([9, 5],"float64"), 3, ): pass
  paddle.clip:
    verdicts:
      paddle.clip(Tensor([5, 13],"float32"), -0.5, 0.75, ): pass
  paddle.clone:
    verdicts:
      paddle.clone(Tensor([5, 7],"float32"), ): pass
  paddle.complex:
    verdicts:
      paddle.complex(Tensor([5, 13],"float32"), Tensor([5, 13],"float32"), ): pass
  paddle.concat:
    verdicts:
      paddle.concat(list[Tensor([3, 5],"float32"),Tensor([3, 5],"float32"),], ): pass
  paddle.conj:
    verdicts:
      paddle.conj(Tensor([5, 7],"complex64"), ): pass
  paddle.copysign:
    verdicts:
      paddle.copysign(Tensor([3, 1, 7],"float64"), Tensor([3, 5, 7],"float64"), ): pass
      paddle.copysign(Tensor([5, 13],"float32"), Tensor([13],"float32"), ): pass
  paddle.cos:
    verdicts:
      paddle.cos(Tensor([2, 3, 7],"float64"), ): pass
      paddle.cos(Tensor([5, 13],"float32"), ): pass
  paddle.cosh:
    verdicts:
      paddle.cosh(Tensor([2, 3, 7],"float64"), ): pass
      paddle.cosh(Tensor([5, 13],"float32"), ): pass
  paddle.count_nonzero:
    verdicts:
      paddle.count_nonzero(Tensor([3, 5, 7],"float64"), axis=0, keepdim=True, ): pass
      paddle.count_nonzero(Tensor([6, 35],"float32"), axis=1, ): pass
  paddle.cross:
    verdicts:
      paddle.cross(Tensor([7, 3],"float64"), Tensor([7, 3],"float64"), ): pass
  paddle.cummax:
    verdicts:
      paddle.cummax(Tensor([5, 17],"float64"), axis=1, ): pass
  paddle.cummin:
    verdicts:
      paddle.cummin(Tensor([5, 17],"float64"), axis=1, ): pass
  paddle.cumprod:
    verdicts:
      paddle.cumprod(Tensor([5, 9],"float64"), dim=1, ): pass
  paddle.cumsum:
    verdicts:
      paddle.cumsum(Tensor([5, 17],"float64"), axis=1, ): pass
  paddle.deg2rad:
    verdicts:
      paddle.deg2rad(Tensor([5, 13],"float32"), ): pass
  paddle.diag:
    verdicts:
      paddle.diag(Tensor([5, 7],"float32"), ): pass
  paddle.diagonal:
    verdicts:
      paddle.diagonal(Tensor([5, 7],"float32"), ): pass
  paddle.diff:
    verdicts:
      paddle.diff(Tensor([7, 9],"float64"), ): pass
  paddle.digamma:
    verdicts:
      paddle.digamma(Tensor([5, 13],"float32"), ): pass
  paddle.dist:
    verdicts:
      paddle.dist(Tensor([5, 3],"float64"), Tensor([5, 3],"float64"), ): pass
  paddle.divide:
    verdicts:
      paddle.divide(Tensor([3, 1, 7],"float64"), Tensor([3, 5, 7],"float64"), ): pass
      paddle.divide(Tensor([5, 13],"float32"), Tensor([13],"float32"), ): pass
  paddle.dot:
    verdicts:
      paddle.dot(Tensor([13],"float64"), Tensor([13],"float64"), ): pass
  paddle.dstack:
    verdicts:
      paddle.dstack(list[Tensor([3, 5],"float32"),Tensor([3, 5],"float32"),], ): pass
  paddle.einsum:
    verdicts:
      paddle.einsum("bij,bkj->bik", Tensor([3, 5, 7],"float32"), Tensor([3, 9, 7],"float32"), ): pass
  paddle.equal:
    verdicts:
      paddle.equal(Tensor([7, 11],"int32"), Tensor([11],"int32"), ): pass
      paddle.equal(Tensor([7, 11],"int64"), Tensor([7, 11],"int64"), ): pass
  paddle.erf:
    verdicts:
      paddle.erf(Tensor([2, 3, 7],"float64"), ): pass
      paddle.erf(Tensor([5, 13],"float32"), ): pass
  paddle.erfinv:
    verdicts:
      paddle.erfinv(Tensor([2, 3, 7],"float64"), ): pass
      paddle.erfinv(Tensor([5, 13],"float32"), ): pass
  paddle.exp:
    verdicts:
      paddle.exp(Tensor([2, 3, 7],"float64"), ): pass
      paddle.exp(Tensor([5, 13],"float32"), ): pass
      paddle.exp(Tensor([5, 7],"complex64"), ): pass
  paddle.expand:
    verdicts:
      paddle.expand(Tensor([3, 1],"float32"), list[2,3,5,], ): pass
  paddle.expm1:
    verdicts:
      paddle.expm1(Tensor([2, 3, 7],"float64"), ): pass
      paddle.expm1(Tensor([5, 13],"float32"), ): pass
  paddle.eye:
    verdicts:
      paddle.eye(5, 7, ): pass
  paddle.fft.fft:
    verdicts:
      paddle.fft.fft(Tensor([6, 10],"complex128"), ): pass
  paddle.fft.fft2:
    verdicts:
      paddle.fft.fft2(Tensor([6, 10],"complex128"), ): pass
  paddle.fft.fftn:
    verdicts:
      paddle.fft.fftn(Tensor([6, 10],"complex128"), ): pass
  paddle.fft.fftshift:
    verdicts:
      paddle.fft.fftshift(Tensor([6, 10],"complex128"), ): pass
  paddle.fft.ifft:
    verdicts:
      paddle.fft.ifft(Tensor([6, 10],"complex128"), ): pass
  paddle.fft.irfft:
    verdicts:
      paddle.fft.irfft(Tensor([6, 10],"complex128"), ): pass
  paddle.fft.rfft:
    verdicts:
      paddle.fft.rfft(Tensor([6, 10],"float64"), ): pass
  paddle.fft.rfft2:
    verdicts:
      paddle.fft.rfft2(Tensor([6, 10],"float64"), ): pass
  paddle.flatten:
    verdicts:
      paddle.flatten(Tensor([5, 7],"float32"), ): pass
  paddle.flip:
    verdicts:
      paddle.flip(Tensor([3, 5, 7],"float32"), 1, ): pass
  paddle.floor:
    verdicts:
      paddle.floor(Tensor([2, 3, 7],"float64"), ): pass
      paddle.floor(Tensor([5, 13],"float32"), ): pass
  paddle.floor_divide:
    verdicts:
      paddle.floor_divide(Tensor([7, 11],"int32"), Tensor([11],"int32"), ): pass
      paddle.floor_divide(Tensor([7, 11],"int64"), Tensor([7, 11],"int64"), ): pass
  paddle.fmax:
    verdicts:
      paddle.fmax(Tensor([3, 1, 7],"float64"), Tensor([3, 5, 7],"float64"), ): pass
      paddle.fmax(Tensor([5, 13],"float32"), Tensor([13],"float32"), ): pass
  paddle.fmin:
    verdicts:
      paddle.fmin(Tensor([3, 1, 7],"float64"), Tensor([3, 5, 7],"float64"), ): pass
      paddle.fmin(Tensor([5, 13],"float32"), Tensor([13],"float32"), ): pass
  paddle.frac:
    verdicts:
      paddle.frac(Tensor([2, 3, 7],"float64"), ): pass
      paddle.frac(Tensor([5, 13],"float32"), ): pass
  paddle.full:
    verdicts:
      paddle.full(list[3,7,], 2.5, ): pass
  paddle.gather:
    verdicts:
      paddle.gather(Tensor([11, 3],"float64"), Tensor([7],"int64"), ): pass
  paddle.gather_nd:
    verdicts:
      paddle.gather_nd(Tensor([5, 7, 3],"float32"), Tensor([9, 2],"int64"), ): pass
  paddle.gcd:
    verdicts:
      paddle.gcd(Tensor([7, 11],"int32"), Tensor([11],"int32"), ): pass
      paddle.gcd(Tensor([7, 11],"int64"), Tensor([7, 11],"int64"), ): pass
  paddle.greater_equal:
    verdicts:
      paddle.greater_equal(Tensor([7, 11],"int32"), Tensor([11],"int32"), ): pass
      paddle.greater_equal(Tensor([7, 11],"int64"), Tensor([7, 11],"int64"), ): pass
  paddle.greater_than:
    verdicts:
      paddle.greater_than(Tensor([7, 11],"int32"), Tensor([11],"int32"), ): pass
      paddle.greater_than(Tensor([7, 11],"int64"), Tensor([7, 11],"int64"), ): pass
  paddle.hstack:
    verdicts:
      paddle.hstack(list[Tensor([3, 5],"float32"),Tensor([3, 5],"float32"),], ): pass
  paddle.hypot:
    verdicts:
      paddle.hypot(Tensor([3, 1, 7],"float64"), Tensor([3, 5, 7],"float64"), ): pass
      paddle.hypot(Tensor([5, 13],"float32"), Tensor([13],"float32"), ): pass
  paddle.i0:
    verdicts:
      paddle.i0(Tensor([2, 3, 7],"float64"), ): pass
      paddle.i0(Tensor([5, 13],"float32"), ): pass
  paddle.i0e:
    verdicts:
      paddle.i0e(Tensor([2, 3, 7],"float64"), ): pass
      paddle.i0e(Tensor([5, 13],"float32"), ): pass
  paddle.i1:
    verdicts:
      paddle.i1(Tensor([2, 3, 7],"float64"), ): pass
      paddle.i1(Tensor([5, 13],"float32"), ): pass
  paddle.i1e:
    verdicts:
      paddle.i1e(Tensor([2, 3, 7],"float64"), ): pass
      paddle.i1e(Tensor([5, 13],"float32"), ): pass
  paddle.imag:
    verdicts:
      paddle.imag(Tensor([5, 7],"complex64"), ): pass
  paddle.index_add:
    verdicts:
      paddle.index_add(Tensor([11, 3],"float64"), Tensor([5],"int64"), 0, Tensor([5, 3],"float64"), ): pass
  paddle.index_sample:
    verdicts:
      paddle.index_sample(Tensor([5, 11],"float32"), Tensor([5, 3],"int64"), ): pass
  paddle.index_select:
    verdicts:
      paddle.index_select(Tensor([11, 3],"float64"), Tensor([7],"int64"), ): pass
  paddle.inner:
    verdicts:
      paddle.inner(Tensor([13],"float64"), Tensor([13],"float64"), ): pass
  paddle.is_complex:
    verdicts:
      paddle.is_complex(Tensor([5, 7],"complex64"), ): pass
  paddle.isclose:
    verdicts:
      paddle.isclose(Tensor([5, 13],"float32"), Tensor([5, 13],"float32"), ): pass
  paddle.isfinite:
    verdicts:
      paddle.isfinite(Tensor([2, 3, 7],"float64"), ): pass
      paddle.isfinite(Tensor([5, 13],"float32"), ): pass
  paddle.isin:
    verdicts:
      paddle.isin(Tensor([17],"float32"), Tensor([3, 5],"float32"), ): pass
  paddle.isinf:
    verdicts:
      paddle.isinf(Tensor([2, 3, 7],"float64"), ): pass
      paddle.isinf(Tensor([5, 13],"float32"), ): pass
  paddle.isnan:
    verdicts:
      paddle.isnan(Tensor([2, 3, 7],"float64"), ): pass
      paddle.isnan(Tensor([5, 13],"float32"), ): pass
  paddle.kron:
    verdicts:
      paddle.kron(Tensor([13],"float64"), Tensor([13],"float64"), ): pass
  paddle.kthvalue:
    verdicts:
      paddle.kthvalue(Tensor([5, 17],"float32"), 4, ): pass
  paddle.lcm:
    verdicts:
      paddle.lcm(Tensor([7, 11],"int32"), Tensor([11],"int32"), ): pass
      paddle.lcm(Tensor([7, 11],"int64"), Tensor([7, 11],"int64"), ): pass
  paddle.lerp:
    verdicts:
      paddle.lerp(Tensor([5, 3],"float64"), Tensor([5, 3],"float64"), Tensor([3],"float64"), ): pass
  paddle.less_equal:
    verdicts:
      paddle.less_equal(Tensor([7, 11],"int32"), Tensor([11],"int32"), ): pass
      paddle.less_equal(Tensor([7, 11],"int64"), Tensor([7, 11],"int64"), ): pass
  paddle.less_than:
    verdicts:
      paddle.less_than(Tensor([7, 11],"int32"), Tensor([11],"int32"), ): pass
      paddle.less_than(Tensor([7, 11],"int64"), Tensor([7, 11],"int64"), ): pass
  paddle.lgamma:
    verdicts:
      paddle.lgamma(Tensor([2, 3, 7],"float64"), ): pass
      paddle.lgamma(Tensor([5, 13],"float32"), ): pass
  paddle.linalg.cholesky:
    verdicts:
      paddle.linalg.cholesky(Tensor([3, 5, 5],"float64"), ): pass
  paddle.linalg.det:
    verdicts:
      paddle.linalg.det(Tensor([3, 5, 5],"float64"), ): pass
  paddle.linalg.eigh:
    verdicts:
      paddle.linalg.eigh(Tensor([5, 5],"float64"), ): pass
  paddle.linalg.eigvalsh:
    verdicts:
      paddle.linalg.eigvalsh(Tensor([5, 5],"float64"), ): pass
  paddle.linalg.inv:
    verdicts:
      paddle.linalg.inv(Tensor([3, 5, 5],"float64"), ): pass
  paddle.linalg.matrix_power:
    verdicts:
      paddle.linalg.matrix_power(Tensor([5, 5],"float64"), 3, ): pass
  paddle.linalg.matrix_rank:
    verdicts:
      paddle.linalg.matrix_rank(Tensor([3, 5, 5],"float64"), ): pass
  paddle.linalg.norm:
    verdicts:
      paddle.linalg.norm(Tensor([3, 5, 5],"float64"), ): pass
  paddle.linalg.pinv:
    verdicts:
      paddle.linalg.pinv(Tensor([3, 5, 5],"float64"), ): pass
  paddle.linalg.qr:
    verdicts:
      paddle.linalg.qr(Tensor([3, 5, 5],"float64"), ): pass
  paddle.linalg.slogdet:
    verdicts:
      paddle.linalg.slogdet(Tensor([3, 5, 5],"float64"), ): pass
  paddle.linalg.solve:
    verdicts:
      paddle.linalg.solve(Tensor([5, 5],"float64"), Tensor([5, 3],"float64"), ): pass
  paddle.linalg.svd:
    verdicts:
      paddle.linalg.svd(Tensor([3, 5, 5],"float64"), ): pass
  paddle.linalg.svdvals:
    verdicts:
      paddle.linalg.svdvals(Tensor([3, 5, 5],"float64"), ): pass
  paddle.linalg.triangular_solve:
    verdicts:
      paddle.linalg.triangular_solve(Tensor([5, 5],"float64"), Tensor([5, 3],"float64"), ): pass
  paddle.linspace:
    verdicts:
      paddle.linspace(1, 23, 3, ): pass
  paddle.log:
    verdicts:
      paddle.log(Tensor([2, 3, 7],"float64"), ): pass
      paddle.log(Tensor([5, 13],"float32"), ): pass
  paddle.log10:
    verdicts:
      paddle.log10(Tensor([2, 3, 7],"float64"), ): pass
      paddle.log10(Tensor([5, 13],"float32"), ): pass
  paddle.log1p:
    verdicts:
      paddle.log1p(Tensor([2, 3, 7],"float64"), ): pass
      paddle.log1p(Tensor([5, 13],"float32"), ): pass
  paddle.log2:
    verdicts:
      paddle.log2(Tensor([2, 3, 7],"float64"), ): pass
      paddle.log2(Tensor([5, 13],"float32"), ): pass
  paddle.logaddexp:
    verdicts:
      paddle.logaddexp(Tensor([3, 1, 7],"float64"), Tensor([3, 5, 7],"float64"), ): pass
      paddle.logaddexp(Tensor([5, 13],"float32"), Tensor([13],"float32"), ): pass
  paddle.logcumsumexp:
    verdicts:
      paddle.logcumsumexp(Tensor([5, 17],"float64"), axis=1, ): pass
  paddle.logical_and:
    verdicts:
      paddle.logical_and(Tensor([9, 11],"bool"), Tensor([9, 11],"bool"), ): pass
  paddle.logical_not:
    verdicts:
      paddle.logical_not(Tensor([9, 11],"bool"), ): pass
  paddle.logical_or:
    verdicts:
      paddle.logical_or(Tensor([9, 11],"bool"), Tensor([9, 11],"bool"), ): pass
  paddle.logical_xor:
    verdicts:
      paddle.logical_xor(Tensor([9, 11],"bool"), Tensor([9, 11],"bool"), ): pass
  paddle.logit:
    verdicts:
      paddle.logit(Tensor([2, 3, 7],"float64"), ): pass
      paddle.logit(Tensor([5, 13],"float32"), ): pass
  paddle.logsumexp:
    verdicts:
      paddle.logsumexp(Tensor([3, 5, 7],"float64"), axis=0, keepdim=True, ): pass
      paddle.logsumexp(Tensor([6, 35],"float32"), axis=1, ): pass
  paddle.masked_fill:
    verdicts:
      paddle.masked_fill(Tensor([5, 7],"float32"), Tensor([5, 7],"bool"), 2.5, ): pass
  paddle.masked_select:
    verdicts:
      paddle.masked_select(Tensor([5, 7],"float32"), Tensor([5, 7],"bool"), ): pass
  paddle.matmul:
    verdicts:
      paddle.matmul(Tensor([17, 33],"float32"), Tensor([33, 9],"float32"), ): pass
      paddle.matmul(Tensor([7, 5],"float64"), Tensor([5, 3],"float64"), ): pass
  paddle.max:
    verdicts:
      paddle.max(Tensor([3, 5, 7],"float64"), axis=0, keepdim=True, ): pass
      paddle.max(Tensor([6, 35],"float32"), axis=1, ): pass
  paddle.maximum:
    verdicts:
      paddle.maximum(Tensor([3, 1, 7],"float64"), Tensor([3, 5, 7],"float64"), ): pass
      paddle.maximum(Tensor([5, 13],"float32"), Tensor([13],"float32"), ): pass
  paddle.mean:
    verdicts:
      paddle.mean(Tensor([257, 129],"float32"), ): pass
      paddle.mean(Tensor([3, 5, 7],"float64"), axis=0, keepdim=True, ): pass
      paddle.mean(Tensor([6, 35],"float32"), axis=1, ): pass
  paddle.median:
    verdicts:
      paddle.median(Tensor([3, 5, 7],"float64"), axis=0, keepdim=True, ): pass
      paddle.median(Tensor([6, 35],"float32"), axis=1, ): pass
  paddle.min:
    verdicts:
      paddle.min(Tensor([3, 5, 7],"float64"), axis=0, keepdim=True, ): pass
      paddle.min(Tensor([6, 35],"float32"), axis=1, ): pass
  paddle.minimum:
    verdicts:
      paddle.minimum(Tensor([3, 1, 7],"float64"), Tensor([3, 5, 7],"float64"), ): pass
      paddle.minimum(Tensor([5, 13],"float32"), Tensor([13],"float32"), ): pass
  paddle.mm:
    verdicts:
      paddle.mm(Tensor([17, 33],"float32"), Tensor([33, 9],"float32"), ): pass
      paddle.mm(Tensor([7, 5],"float64"), Tensor([5, 3],"float64"), ): pass
  paddle.mode:
    verdicts:
      paddle.mode(Tensor([7, 9],"float64"), ): pass
  paddle.moveaxis:
    verdicts:
      paddle.moveaxis(Tensor([3, 5, 7],"float32"), 0, 2, ): pass
  paddle.multiply:
    verdicts:
      paddle.multiply(Tensor([3, 1, 7],"float64"), Tensor([3, 5, 7],"float64"), ): pass
      paddle.multiply(Tensor([5, 13],"float32"), Tensor([13],"float32"), ): pass
      paddle.multiply(Tensor([7, 11],"int32"), Tensor([11],"int32"), ): pass
      paddle.multiply(Tensor([7, 11],"int64"), Tensor([7, 11],"int64"), ): pass
  paddle.mv:
    verdicts:
      paddle.mv(Tensor([7, 13],"float64"), Tensor([13],"float64"), ): pass
  paddle.nan_to_num:
    verdicts:
      paddle.nan_to_num(Tensor([2, 3, 7],"float64"), ): pass
      paddle.nan_to_num(Tensor([5, 13],"float32"), ): pass
  paddle.nanmean:
    verdicts:
      paddle.nanmean(Tensor([3, 5, 7],"float64"), axis=0, keepdim=True, ): pass
      paddle.nanmean(Tensor([6, 35],"float32"), axis=1, ): pass
  paddle.nansum:
    verdicts:
      paddle.nansum(Tensor([3, 5, 7],"float64"), axis=0, keepdim=True, ): pass
      paddle.nansum(Tensor([6, 35],"float32"), axis=1, ): pass
  paddle.neg:
    verdicts:
      paddle.neg(Tensor([2, 3, 7],"float64"), ): pass
      paddle.neg(Tensor([5, 13],"float32"), ): pass
  paddle.nextafter:
    verdicts:
      paddle.nextafter(Tensor([5, 13],"float32"), Tensor([5, 13],"float32"), ): pass
  paddle.nn.functional.adaptive_avg_pool2d:
    verdicts:
      paddle.nn.functional.adaptive_avg_pool2d(Tensor([2, 3, 9, 11],"float32"), 3, ): pass
  paddle.nn.functional.adaptive_max_pool2d:
    verdicts:
      paddle.nn.functional.adaptive_max_pool2d(Tensor([2, 3, 9, 11],"float32"), 3, ): pass
  paddle.nn.functional.avg_pool1d:
    verdicts:
      paddle.nn.functional.avg_pool1d(Tensor([2, 3, 19],"float32"), 3, ): pass
  paddle.nn.functional.avg_pool2d:
    verdicts:
      paddle.nn.functional.avg_pool2d(Tensor([2, 3, 9, 11],"float32"), 3, ): pass
  paddle.nn.functional.batch_norm:
    verdicts:
      ? paddle.nn.functional.batch_norm(Tensor([5, 3, 7, 7],"float32"), Tensor([3],"float32"), Tensor([3],"float32"), Tensor([3],"float32"), Tensor([3],"float32"), training=True, )
      : pass
  paddle.nn.functional.binary_cross_entropy:
    verdicts:
      paddle.nn.functional.binary_cross_entropy(Tensor([11, 7],"float32"), Tensor([11, 7],"float32"), ): pass
  paddle.nn.functional.binary_cross_entropy_with_logits:
    verdicts:
      paddle.nn.functional.binary_cross_entropy_with_logits(Tensor([11, 7],"float32"), Tensor([11, 7],"float32"), ): pass
  paddle.nn.functional.celu:
    verdicts:
      paddle.nn.functional.celu(Tensor([7, 18],"float32"), ): pass
  paddle.nn.functional.conv1d:
    verdicts:
      paddle.nn.functional.conv1d(Tensor([2, 3, 19],"float32"), Tensor([5, 3, 3],"float32"), Tensor([5],"float32"), stride=2, ): pass
  paddle.nn.functional.conv2d:
    verdicts:
      paddle.nn.functional.conv2d(Tensor([2, 4, 9, 9],"float32"), Tensor([6, 2, 3, 3],"float32"), padding=1, groups=2, ): pass
      ? paddle.nn.functional.conv2d(Tensor([2, 9, 9, 3],"float64"), Tensor([5, 3, 3, 3],"float64"), stride=2, padding="SAME", data_format="NHWC", )
      : pass
  paddle.nn.functional.conv2d_transpose:
    verdicts:
      paddle.nn.functional.conv2d_transpose(Tensor([2, 3, 5, 5],"float32"), Tensor([3, 4, 3, 3],"float32"), stride=2, ): pass
  paddle.nn.functional.conv3d:
    verdicts:
      paddle.nn.functional.conv3d(Tensor([1, 2, 5, 5, 5],"float32"), Tensor([3, 2, 3, 3, 3],"float32"), ): pass
  paddle.nn.functional.cosine_similarity:
    verdicts:
      paddle.nn.functional.cosine_similarity(Tensor([11, 7],"float32"), Tensor([11, 7],"float32"), ): pass
  paddle.nn.functional.cross_entropy:
    verdicts:
      paddle.nn.functional.cross_entropy(Tensor([11, 7],"float32"), Tensor([11],"int64"), ): pass
  paddle.nn.functional.dropout:
    verdicts:
      paddle.nn.functional.dropout(Tensor([64, 129],"float32"), 0.25, ): pass
  paddle.nn.functional.elu:
    verdicts:
      paddle.nn.functional.elu(Tensor([7, 18],"float32"), ): pass
  paddle.nn.functional.embedding:
    verdicts:
      paddle.nn.functional.embedding(Tensor([3, 7],"int64"), Tensor([19, 5],"float32"), ): pass
  paddle.nn.functional.gelu:
    verdicts:
      paddle.nn.functional.gelu(Tensor([7, 18],"float32"), ): pass
  paddle.nn.functional.glu:
    verdicts:
      paddle.nn.functional.glu(Tensor([7, 18],"float32"), ): pass
  paddle.nn.functional.grid_sample:
    verdicts:
      paddle.nn.functional.grid_sample(Tensor([2, 3, 5, 7],"float64"), Tensor([2, 4, 6, 2],"float64"), ): pass
  paddle.nn.functional.group_norm:
    verdicts:
      paddle.nn.functional.group_norm(Tensor([3, 6, 5, 5],"float32"), 3, weight=Tensor([6],"float32"), bias=Tensor([6],"float32"), ): pass
  paddle.nn.functional.hardshrink:
    verdicts:
      paddle.nn.functional.hardshrink(Tensor([7, 18],"float32"), ): pass
  paddle.nn.functional.hardsigmoid:
    verdicts:
      paddle.nn.functional.hardsigmoid(Tensor([7, 18],"float32"), ): pass
  paddle.nn.functional.hardswish:
    verdicts:
      paddle.nn.functional.hardswish(Tensor([7, 18],"float32"), ): pass
  paddle.nn.functional.hardtanh:
    verdicts:
      paddle.nn.functional.hardtanh(Tensor([7, 18],"float32"), ): pass
  paddle.nn.functional.interpolate:
    verdicts:
      paddle.nn.functional.interpolate(Tensor([2, 3, 5, 7],"float32"), size=list[9,11,], mode="bilinear", ): pass
  paddle.nn.functional.kl_div:
    verdicts:
      paddle.nn.functional.kl_div(Tensor([11, 7],"float32"), Tensor([11, 7],"float32"), ): pass
  paddle.nn.functional.l1_loss:
    verdicts:
      paddle.nn.functional.l1_loss(Tensor([11, 7],"float32"), Tensor([11, 7],"float32"), ): pass
  paddle.nn.functional.layer_norm:
    verdicts:
      paddle.nn.functional.layer_norm(Tensor([3, 5, 16],"float32"), 16, Tensor([16],"float32"), Tensor([16],"float32"), ): pass
  paddle.nn.functional.leaky_relu:
    verdicts:
      paddle.nn.functional.leaky_relu(Tensor([7, 18],"float32"), ): pass
  paddle.nn.functional.linear:
    verdicts:
      paddle.nn.functional.linear(Tensor([7, 13],"float32"), Tensor([13, 5],"float32"), Tensor([5],"float32"), ): pass
  paddle.nn.functional.log_sigmoid:
    verdicts:
      paddle.nn.functional.log_sigmoid(Tensor([7, 18],"float32"), ): pass
  paddle.nn.functional.log_softmax:
    verdicts:
      paddle.nn.functional.log_softmax(Tensor([3, 5, 7],"float64"), axis=1, ): pass
      paddle.nn.functional.log_softmax(Tensor([7, 18],"float32"), ): pass
  paddle.nn.functional.max_pool1d:
    verdicts:
      paddle.nn.functional.max_pool1d(Tensor([2, 3, 19],"float32"), 3, ): pass
  paddle.nn.functional.max_pool2d:
    verdicts:
      paddle.nn.functional.max_pool2d(Tensor([2, 3, 9, 11],"float32"), 3, ): pass
  paddle.nn.functional.mish:
    verdicts:
      paddle.nn.functional.mish(Tensor([7, 18],"float32"), ): pass
  paddle.nn.functional.mse_loss:
    verdicts:
      paddle.nn.functional.mse_loss(Tensor([11, 7],"float32"), Tensor([11, 7],"float32"), ): pass
  paddle.nn.functional.nll_loss:
    verdicts:
      paddle.nn.functional.nll_loss(Tensor([11, 7],"float32"), Tensor([11],"int64"), ): pass
  paddle.nn.functional.normalize:
    verdicts:
      paddle.nn.functional.normalize(Tensor([7, 18],"float32"), ): pass
  paddle.nn.functional.one_hot:
    verdicts:
      paddle.nn.functional.one_hot(Tensor([13],"int64"), 7, ): pass
  paddle.nn.functional.pad:
    verdicts:
      paddle.nn.functional.pad(Tensor([2, 3, 5, 7],"float32"), list[1,2,2,0,], mode="reflect", ): pass
  paddle.nn.functional.pixel_shuffle:
    verdicts:
      paddle.nn.functional.pixel_shuffle(Tensor([2, 8, 3, 5],"float32"), 2, ): pass
  paddle.nn.functional.relu:
    verdicts:
      paddle.nn.functional.relu(Tensor([7, 18],"float32"), ): pass
  paddle.nn.functional.relu6:
    verdicts:
      paddle.nn.functional.relu6(Tensor([7, 18],"float32"), ): pass
  paddle.nn.functional.selu:
    verdicts:
      paddle.nn.functional.selu(Tensor([7, 18],"float32"), ): pass
  paddle.nn.functional.sigmoid:
    verdicts:
      paddle.nn.functional.sigmoid(Tensor([7, 18],"float32"), ): pass
  paddle.nn.functional.silu:
    verdicts:
      paddle.nn.functional.silu(Tensor([7, 18],"float32"), ): pass
  paddle.nn.functional.smooth_l1_loss:
    verdicts:
      paddle.nn.functional.smooth_l1_loss(Tensor([11, 7],"float32"), Tensor([11, 7],"float32"), ): pass
  paddle.nn.functional.softmax:
    verdicts:
      paddle.nn.functional.softmax(Tensor([3, 5, 7],"float64"), axis=1, ): pass
      paddle.nn.functional.softmax(Tensor([7, 18],"float32"), ): pass
  paddle.nn.functional.softplus:
    verdicts:
      paddle.nn.functional.softplus(Tensor([7, 18],"float32"), ): pass
  paddle.nn.functional.softshrink:
    verdicts:
      paddle.nn.functional.softshrink(Tensor([7, 18],"float32"), ): pass
  paddle.nn.functional.softsign:
    verdicts:
      paddle.nn.functional.softsign(Tensor([7, 18],"float32"), ): pass
  paddle.nn.functional.tanhshrink:
    verdicts:
      paddle.nn.functional.tanhshrink(Tensor([7, 18],"float32"), ): pass
  paddle.nn.functional.unfold:
    verdicts:
      paddle.nn.functional.unfold(Tensor([2, 3, 9, 11],"float32"), 3, ): pass
  paddle.nonzero:
    verdicts:
      paddle.nonzero(Tensor([5, 7],"float32"), ): pass
  paddle.not_equal:
    verdicts:
      paddle.not_equal(Tensor([7, 11],"int32"), Tensor([11],"int32"), ): pass
      paddle.not_equal(Tensor([7, 11],"int64"), Tensor([7, 11],"int64"), ): pass
  paddle.numel:
    verdicts:
      paddle.numel(Tensor([5, 7],"float32"), ): pass
  paddle.ones:
    verdicts:
      paddle.ones(list[3,7,], "int32", ): pass
  paddle.ones_like:
    verdicts:
      paddle.ones_like(Tensor([5, 7],"float32"), ): pass
  paddle.outer:
    verdicts:
      paddle.outer(Tensor([13],"float64"), Tensor([13],"float64"), ): pass
  paddle.poisson:
    verdicts:
      paddle.poisson(Tensor([64, 129],"float32"), ): pass
  paddle.polar:
    verdicts:
      paddle.polar(Tensor([5, 13],"float32"), Tensor([5, 13],"float32"), ): pass
  paddle.pow:
    verdicts:
      paddle.pow(Tensor([3, 1, 7],"float64"), Tensor([3, 5, 7],"float64"), ): pass
      paddle.pow(Tensor([5, 13],"float32"), Tensor([13],"float32"), ): pass
  paddle.prod:
    verdicts:
      paddle.prod(Tensor([3, 5, 7],"float64"), axis=0, keepdim=True, ): pass
      paddle.prod(Tensor([6, 35],"float32"), axis=1, ): pass
  paddle.put_along_axis:
    verdicts:
      paddle.put_along_axis(Tensor([5, 11],"float32"), Tensor([5, 3],"int64"), Tensor([5, 3],"float32"), 1, ): pass
  paddle.quantile:
    verdicts:
      paddle.quantile(Tensor([7, 9],"float64"), 0.25, axis=1, ): pass
  paddle.rad2deg:
    verdicts:
      paddle.rad2deg(Tensor([5, 13],"float32"), ): pass
  paddle.rand:
    verdicts:
      paddle.rand(list[64,129,], ): pass
  paddle.randperm:
    verdicts:
      paddle.randperm(4099, ): pass
  paddle.real:
    verdicts:
      paddle.real(Tensor([5, 7],"complex64"), ): pass
  paddle.reciprocal:
    verdicts:
      paddle.reciprocal(Tensor([2, 3, 7],"float64"), ): pass
      paddle.reciprocal(Tensor([5, 13],"float32"), ): pass
  paddle.remainder:
    verdicts:
      paddle.remainder(Tensor([3, 1, 7],"float64"), Tensor([3, 5, 7],"float64"), ): pass
      paddle.remainder(Tensor([5, 13],"float32"), Tensor([13],"float32"), ): pass
  paddle.reshape:
    verdicts:
      paddle.reshape(Tensor([4, 3, 5],"float32"), Tensor([2],"int64"), ): pass
      paddle.reshape(Tensor([4, 3, 5],"float32"), list[0,-1,], ): pass
  paddle.roll:
    verdicts:
      paddle.roll(Tensor([3, 5, 7],"float32"), 1, ): pass
  paddle.rot90:
    verdicts:
      paddle.rot90(Tensor([5, 7],"float32"), ): pass
  paddle.round:
    verdicts:
      paddle.round(Tensor([2, 3, 7],"float64"), ): pass
      paddle.round(Tensor([5, 13],"float32"), ): pass
  paddle.rsqrt:
    verdicts:
      paddle.rsqrt(Tensor([2, 3, 7],"float64"), ): pass
      paddle.rsqrt(Tensor([5, 13],"float32"), ): pass
  paddle.scale:
    verdicts:
      paddle.scale(Tensor([5, 13],"float32"), 1.5, 0.25, ): pass
  paddle.scatter:
    verdicts:
      paddle.scatter(Tensor([11, 3],"float32"), Tensor([5],"int64"), Tensor([5, 3],"float32"), ): pass
  paddle.scatter_nd_add:
    verdicts:
      paddle.scatter_nd_add(Tensor([11, 3],"float64"), Tensor([5, 1],"int64"), Tensor([5, 3],"float64"), ): pass
  paddle.searchsorted:
    verdicts:
      paddle.searchsorted(Tensor([17],"float32"), Tensor([3, 5],"float32"), ): pass
  paddle.sign:
    verdicts:
      paddle.sign(Tensor([2, 3, 7],"float64"), ): pass
      paddle.sign(Tensor([5, 13],"float32"), ): pass
  paddle.signbit:
    verdicts:
      paddle.signbit(Tensor([2, 3, 7],"float64"), ): pass
      paddle.signbit(Tensor([5, 13],"float32"), ): pass
  paddle.sin:
    verdicts:
      paddle.sin(Tensor([2, 3, 7],"float64"), ): pass
      paddle.sin(Tensor([5, 13],"float32"), ): pass
  paddle.sinc:
    verdicts:
      paddle.sinc(Tensor([2, 3, 7],"float64"), ): pass
      paddle.sinc(Tensor([5, 13],"float32"), ): pass
  paddle.sinh:
    verdicts:
      paddle.sinh(Tensor([2, 3, 7],"float64"), ): pass
      paddle.sinh(Tensor([5, 13],"float32"), ): pass
  paddle.slice:
    verdicts:
      paddle.slice(Tensor([9, 7],"float32"), list[0,], list[2,], list[-1,], ): pass
  paddle.sort:
    verdicts:
      paddle.sort(Tensor([5, 17],"float64"), axis=1, ): pass
  paddle.split:
    verdicts:
      paddle.split(Tensor([9, 5],"float64"), 3, ): pass
  paddle.sqrt:
    verdicts:
      paddle.sqrt(Tensor([2, 3, 7],"float64"), ): pass
      paddle.sqrt(Tensor([5, 13],"float32"), ): pass
  paddle.square:
    verdicts:
      paddle.square(Tensor([2, 3, 7],"float64"), ): pass
      paddle.square(Tensor([5, 13],"float32"), ): pass
  paddle.squeeze:
    verdicts:
      paddle.squeeze(Tensor([5, 7],"float32"), ): pass
  paddle.stack:
    verdicts:
      paddle.stack(list[Tensor([3, 5],"float32"),Tensor([3, 5],"float32"),], ): pass
  paddle.standard_normal:
    verdicts:
      paddle.standard_normal(list[64,129,], ): pass
  paddle.stanh:
    verdicts:
      paddle.stanh(Tensor([5, 13],"float32"), ): pass
  paddle.std:
    verdicts:
      paddle.std(Tensor([3, 5, 7],"float64"), axis=0, keepdim=True, ): pass
      paddle.std(Tensor([6, 35],"float32"), axis=1, ): pass
  paddle.subtract:
    verdicts:
      paddle.subtract(Tensor([3, 1, 7],"float64"), Tensor([3, 5, 7],"float64"), ): pass
      paddle.subtract(Tensor([5, 13],"float32"), Tensor([13],"float32"), ): pass
      paddle.subtract(Tensor([7, 11],"int32"), Tensor([11],"int32"), ): pass
      paddle.subtract(Tensor([7, 11],"int64"), Tensor([7, 11],"int64"), ): pass
  paddle.sum:
    verdicts:
      paddle.sum(Tensor([257, 129],"float32"), ): pass
      paddle.sum(Tensor([3, 5, 7],"float64"), axis=0, keepdim=True, ): pass
      paddle.sum(Tensor([6, 35],"float32"), axis=1, ): pass
  paddle.t:
    verdicts:
      paddle.t(Tensor([5, 7],"float32"), ): pass
  paddle.take:
    verdicts:
      paddle.take(Tensor([11, 3],"float64"), Tensor([7],"int64"), ): pass
  paddle.take_along_axis:
    verdicts:
      paddle.take_along_axis(Tensor([5, 11],"float32"), Tensor([5, 3],"int64"), 1, ): pass
  paddle.tan:
    verdicts:
      paddle.tan(Tensor([2, 3, 7],"float64"), ): pass
      paddle.tan(Tensor([5, 13],"float32"), ): pass
  paddle.tanh:
    verdicts:
      paddle.tanh(Tensor([2, 3, 7],"float64"), ): pass
      paddle.tanh(Tensor([5, 13],"float32"), ): pass
  paddle.tanh_:
    verdicts:
      paddle.tanh_(Tensor([5, 13],"float32"), ): pass
  paddle.tensor_split:
    verdicts:
      paddle.tensor_split(Tensor([9, 5],"float64"), 3, ): pass
  paddle.tile:
    verdicts:
      paddle.tile(Tensor([3, 5],"float32"), list[2,3,], ): pass
  paddle.topk:
    verdicts:
      paddle.topk(Tensor([5, 17],"float32"), 4, ): pass
  paddle.trace:
    verdicts:
      paddle.trace(Tensor([7, 9],"float64"), ): pass
  paddle.transpose:
    verdicts:
      paddle.transpose(Tensor([3, 5, 7],"float32"), list[2,0,1,], ): pass
  paddle.trapezoid:
    verdicts:
      paddle.trapezoid(Tensor([7, 9],"float64"), ): pass
  paddle.tril:
    verdicts:
      paddle.tril(Tensor([5, 7],"float32"), ): pass
  paddle.triu:
    verdicts:
      paddle.triu(Tensor([5, 7],"float32"), ): pass
  paddle.trunc:
    verdicts:
      paddle.trunc(Tensor([2, 3, 7],"float64"), ): pass
      paddle.trunc(Tensor([5, 13],"float32"), ): pass
  paddle.unbind:
    verdicts:
      paddle.unbind(Tensor([5, 7],"float32"), ): pass
  paddle.unique:
    verdicts:
      paddle.unique(Tensor([37],"int64"), return_index=True, return_counts=True, ): pass
  paddle.unique_consecutive:
    verdicts:
      paddle.unique_consecutive(Tensor([37],"int64"), ): pass
  paddle.unsqueeze:
    verdicts:
      paddle.unsqueeze(Tensor([3, 5, 7],"float32"), 1, ): pass
  paddle.var:
    verdicts:
      paddle.var(Tensor([3, 5, 7],"float64"), axis=0, keepdim=True, ): pass
      paddle.var(Tensor([6, 35],"float32"), axis=1, ): pass
  paddle.vstack:
    verdicts:
      paddle.vstack(list[Tensor([3, 5],"float32"),Tensor([3, 5],"float32"),], ): pass
  paddle.where:
    verdicts:
      paddle.where(Tensor([5, 7],"bool"), Tensor([5, 7],"float32"), Tensor([7],"float32"), ): pass
  paddle.zeros:
    verdicts:
      paddle.zeros(list[3,7,], "int32", ): pass
  paddle.zeros_like:
    verdicts:
      paddle.zeros_like(Tensor([5, 7],"float32"), ): pass
provenance:
  date: '2026-12-25'
  commit: 0e1de72ecad2d812fe0dc5e56b1db8e5f2ebb789
  reason: First record
  versions:
    python: 3.11.7
    accelerate: 1.16.0
    datasets: 5.2.0
    diffusers: 0.43.0
    numpy: 2.4.6
    paddlepaddle: 3.3.1
    peft: 0.22.0
    tokenizers: 0.23.3
    torch: 2.13.0+cpu
    transformers: 5.27.1
