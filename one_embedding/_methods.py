"""The operators as methods, one line each, so that editors and type checkers see them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .core import dtypes
from .core.base import TensorBase
from .ops import (
    arithmetic,
    comparison,
    complex_numbers,
    conversion,
    creation,
    diagonals,
    gathering,
    global_tensors,
    indexing,
    inplace,
    joining,
    linalg,
    products,
    rearranging,
    reduction,
    sampling,
    scans,
    scattering,
    searching,
    sorting,
    special,
    statistics,
    strides,
    trigonometry,
    unary,
)
from .ops import shape as shapes
from .ops import where as choosing
from .ops.inplace import in_place
from .ops.layers import activation, softmaxes

if TYPE_CHECKING:
    from ._tensor import Tensor

_OPERANDS = (TensorBase, int, float, complex, np.generic, np.ndarray)


def _operator(function: Callable[[Any, Any], Tensor], reflected: bool = False) -> Callable[[Any, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Any:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        return function(other, self) if reflected else function(self, other)

    return method


def _cast(dtype: dtypes.dtype) -> Callable[[Any], Tensor]:
    def method(self: Tensor) -> Tensor:
        return self.to(dtype)

    method.__doc__ = f"Return the tensor as {dtype}."
    return method


class Methods(TensorBase):
    clone = conversion.clone
    contiguous = conversion.contiguous
    to = conversion.to
    cast = conversion.cast
    pin_memory = conversion.pin_memory
    numel = conversion.numel
    is_floating_point = conversion.is_floating_point
    bool = _cast(dtypes.bool)
    byte = _cast(dtypes.uint8)
    char = _cast(dtypes.int8)
    short = _cast(dtypes.int16)
    int = _cast(dtypes.int32)
    long = _cast(dtypes.int64)
    half = _cast(dtypes.float16)
    bfloat16 = _cast(dtypes.bfloat16)
    float = _cast(dtypes.float32)
    double = _cast(dtypes.float64)

    to_global = global_tensors.to_global
    local_to_global = global_tensors.local_to_global
    global_to_global = global_tensors.global_to_global
    to_local = global_tensors.to_local
    to_consistent = global_tensors.to_consistent

    new_tensor = creation.new_tensor
    new_zeros = creation.new_zeros
    new_ones = creation.new_ones
    new_empty = creation.new_zeros
    new_full = creation.new_full

    add = arithmetic.add
    add_ = in_place(arithmetic.add)
    sub = arithmetic.sub
    sub_ = in_place(arithmetic.sub)
    mul = arithmetic.mul
    mul_ = in_place(arithmetic.mul)
    multiply = arithmetic.multiply
    div = arithmetic.div
    div_ = in_place(arithmetic.div)
    divide = arithmetic.divide
    floor_divide = arithmetic.floor_divide
    floor_divide_ = in_place(arithmetic.floor_divide)
    fmod = arithmetic.fmod
    fmod_ = in_place(arithmetic.fmod)
    pow = arithmetic.pow
    pow_ = in_place(arithmetic.pow)
    float_power = arithmetic.float_power
    addcmul = arithmetic.addcmul
    addcmul_ = in_place(arithmetic.addcmul)
    addcdiv = arithmetic.addcdiv
    addcdiv_ = in_place(arithmetic.addcdiv)
    lerp = arithmetic.lerp
    lerp_ = in_place(arithmetic.lerp)
    nextafter = arithmetic.nextafter

    maximum = choosing.maximum
    minimum = choosing.minimum
    clamp = choosing.clamp
    clamp_ = in_place(choosing.clamp)
    clip = choosing.clip
    clip_ = in_place(choosing.clip)
    clamp_min = choosing.clamp_min
    clamp_min_ = in_place(choosing.clamp_min)
    clamp_max = choosing.clamp_max
    clamp_max_ = in_place(choosing.clamp_max)
    where = choosing.where
    masked_fill = choosing.masked_fill
    masked_fill_ = in_place(choosing.masked_fill)
    heaviside = choosing.heaviside

    neg = unary.neg
    neg_ = in_place(unary.neg)
    negative = unary.negative
    abs = unary.abs
    abs_ = in_place(unary.abs)
    sign = unary.sign
    floor = unary.floor
    floor_ = in_place(unary.floor)
    ceil = unary.ceil
    ceil_ = in_place(unary.ceil)
    round = unary.round
    round_ = in_place(unary.round)
    trunc = unary.trunc
    square = unary.square
    sqrt = unary.sqrt
    sqrt_ = in_place(unary.sqrt)
    rsqrt = unary.rsqrt
    rsqrt_ = in_place(unary.rsqrt)
    reciprocal = unary.reciprocal
    reciprocal_ = in_place(unary.reciprocal)
    exp = unary.exp
    exp_ = in_place(unary.exp)
    expm1 = unary.expm1
    log = unary.log
    log_ = in_place(unary.log)
    log1p = unary.log1p
    log2 = unary.log2
    log10 = unary.log10
    sigmoid = unary.sigmoid
    sigmoid_ = in_place(unary.sigmoid)
    nan_to_num = unary.nan_to_num
    nan_to_num_ = in_place(unary.nan_to_num)

    sin = trigonometry.sin
    sin_ = in_place(trigonometry.sin)
    cos = trigonometry.cos
    cos_ = in_place(trigonometry.cos)
    tan = trigonometry.tan
    asin = trigonometry.asin
    acos = trigonometry.acos
    atan = trigonometry.atan
    sinh = trigonometry.sinh
    cosh = trigonometry.cosh
    tanh = trigonometry.tanh
    tanh_ = in_place(trigonometry.tanh)
    asinh = trigonometry.asinh
    acosh = trigonometry.acosh
    atanh = trigonometry.atanh
    arcsin = trigonometry.arcsin
    arccos = trigonometry.arccos
    arctan = trigonometry.arctan
    arcsinh = trigonometry.arcsinh
    arccosh = trigonometry.arccosh
    arctanh = trigonometry.arctanh
    atan2 = trigonometry.atan2

    erf = special.erf
    erfc = special.erfc
    erfinv = special.erfinv
    erfinv_ = in_place(special.erfinv)
    lgamma = special.lgamma
    digamma = special.digamma
    mvlgamma = special.mvlgamma
    logit = special.logit

    is_complex = complex_numbers.is_complex
    conj = complex_numbers.conj
    angle = complex_numbers.angle

    relu = activation.relu
    relu_ = in_place(activation.relu)
    gelu = activation.gelu
    silu = activation.silu
    selu = activation.selu
    mish = activation.mish
    softplus = activation.softplus
    softsign = activation.softsign
    softmax = softmaxes.softmax
    log_softmax = softmaxes.log_softmax

    eq = comparison.eq
    ne = comparison.ne
    not_equal = comparison.not_equal
    lt = comparison.lt
    less = comparison.less
    le = comparison.le
    less_equal = comparison.less_equal
    gt = comparison.gt
    greater = comparison.greater
    ge = comparison.ge
    greater_equal = comparison.greater_equal
    logical_and = comparison.logical_and
    logical_or = comparison.logical_or
    logical_xor = comparison.logical_xor
    logical_not = comparison.logical_not
    bitwise_and = comparison.bitwise_and
    bitwise_or = comparison.bitwise_or
    bitwise_xor = comparison.bitwise_xor
    bitwise_not = comparison.bitwise_not
    isnan = comparison.isnan
    isinf = comparison.isinf
    isfinite = comparison.isfinite
    equal = comparison.equal
    allclose = comparison.allclose
    isclose = comparison.isclose
    is_nonzero = comparison.is_nonzero

    sum = reduction.sum
    nansum = reduction.nansum
    sum_to_size = reduction.sum_to_size
    mean = reduction.mean
    prod = reduction.prod
    logaddexp = reduction.logaddexp
    logsumexp = reduction.logsumexp
    amax = reduction.amax
    amin = reduction.amin
    argmax = reduction.argmax
    argmin = reduction.argmin
    max = reduction.max
    min = reduction.min
    all = reduction.all
    any = reduction.any

    var = statistics.var
    std = statistics.std
    quantile = statistics.quantile
    nanquantile = statistics.nanquantile
    bincount = statistics.bincount
    histc = statistics.histc

    cumsum = scans.cumsum
    cumprod = scans.cumprod
    logcumsumexp = scans.logcumsumexp
    cummax = scans.cummax
    cummin = scans.cummin
    diff = scans.diff

    sort = sorting.sort
    argsort = sorting.argsort
    topk = sorting.topk
    kthvalue = sorting.kthvalue
    median = sorting.median
    mode = sorting.mode
    in_top_k = sorting.in_top_k

    argwhere = searching.argwhere
    nonzero = searching.nonzero
    unique = searching.unique
    unique_consecutive = searching.unique_consecutive
    nms = searching.nms

    reshape = shapes.reshape
    view = shapes.view
    flatten = shapes.flatten
    unflatten = shapes.unflatten
    squeeze = shapes.squeeze
    unsqueeze = shapes.unsqueeze
    permute = shapes.permute
    transpose = shapes.transpose
    swapaxes = shapes.swapaxes
    swapdims = shapes.swapdims
    movedim = shapes.movedim
    moveaxis = shapes.moveaxis
    t = shapes.t
    expand = shapes.expand
    broadcast_to = shapes.broadcast_to

    as_strided = strides.as_strided
    storage_offset = strides.storage_offset
    unfold = strides.unfold_dimension

    repeat = rearranging.repeat
    tile = rearranging.tile
    repeat_interleave = rearranging.repeat_interleave
    flip = rearranging.flip
    roll = rearranging.roll
    rot90 = rearranging.rot90

    tril = diagonals.tril
    triu = diagonals.triu
    tril_ = in_place(diagonals.tril)
    triu_ = in_place(diagonals.triu)
    diagonal = diagonals.diagonal
    diag = diagonals.diag
    diag_embed = diagonals.diag_embed
    diagflat = diagonals.diagflat

    narrow = joining.narrow
    narrow_copy = joining.narrow_copy
    select = joining.select
    split = joining.split
    unsafe_split = joining.unsafe_split
    chunk = joining.chunk
    unsafe_chunk = joining.unsafe_chunk
    unbind = joining.unbind
    tensor_split = joining.tensor_split
    hsplit = joining.hsplit
    vsplit = joining.vsplit

    index_select = gathering.index_select
    gather = gathering.gather
    masked_select = gathering.masked_select

    index_put = indexing.index_put
    index_put_ = in_place(indexing.index_put)

    scatter = scattering.scatter
    scatter_ = in_place(scattering.scatter)
    scatter_add = scattering.scatter_add
    scatter_add_ = in_place(scattering.scatter_add)
    index_add = scattering.index_add
    index_add_ = in_place(scattering.index_add)
    index_copy = scattering.index_copy
    index_copy_ = in_place(scattering.index_copy)
    index_fill = scattering.index_fill
    index_fill_ = in_place(scattering.index_fill)
    masked_scatter = scattering.masked_scatter
    masked_scatter_ = in_place(scattering.masked_scatter)
    put = scattering.put
    put_ = in_place(scattering.put)

    matmul = products.matmul
    dot = products.dot
    mm = products.mm
    mv = products.mv
    bmm = products.bmm
    outer = products.outer
    addmm = products.addmm
    addmv = products.addmv
    addr = products.addr
    addbmm = products.addbmm
    baddbmm = products.baddbmm
    cross = products.cross

    norm = linalg.norm
    cholesky = linalg.cholesky
    cholesky_inverse = linalg.cholesky_inverse
    cholesky_solve = linalg.cholesky_solve
    lu_solve = linalg.lu_solve
    matrix_power = linalg.matrix_power
    ormqr = linalg.ormqr
    pinverse = linalg.pinverse
    qr = linalg.qr
    svd = linalg.svd
    triangular_solve = linalg.triangular_solve

    bernoulli = sampling.bernoulli
    bernoulli_ = sampling.bernoulli_
    multinomial = sampling.multinomial
    uniform_ = sampling.uniform_
    normal_ = sampling.normal_
    cauchy_ = sampling.cauchy_
    exponential_ = sampling.exponential_
    geometric_ = sampling.geometric_
    log_normal_ = sampling.log_normal_
    random_ = sampling.random_

    copy_ = inplace.copy_
    fill_ = inplace.fill_
    zero_ = inplace.zero_
    resize_ = inplace.resize_
    resize_as_ = inplace.resize_as_

    __add__ = _operator(arithmetic.add)
    __radd__ = _operator(arithmetic.add, reflected=True)
    __iadd__ = _operator(in_place(arithmetic.add))
    __sub__ = _operator(arithmetic.sub)
    __rsub__ = _operator(arithmetic.sub, reflected=True)
    __isub__ = _operator(in_place(arithmetic.sub))
    __mul__ = _operator(arithmetic.mul)
    __rmul__ = _operator(arithmetic.mul, reflected=True)
    __imul__ = _operator(in_place(arithmetic.mul))
    __truediv__ = _operator(arithmetic.div)
    __rtruediv__ = _operator(arithmetic.div, reflected=True)
    __itruediv__ = _operator(in_place(arithmetic.div))
    __floordiv__ = _operator(arithmetic.floor_divide)
    __rfloordiv__ = _operator(arithmetic.floor_divide, reflected=True)
    __ifloordiv__ = _operator(in_place(arithmetic.floor_divide))
    __mod__ = _operator(arithmetic.fmod)
    __rmod__ = _operator(arithmetic.fmod, reflected=True)
    __imod__ = _operator(in_place(arithmetic.fmod))
    __pow__ = _operator(arithmetic.pow)
    __rpow__ = _operator(arithmetic.pow, reflected=True)
    __ipow__ = _operator(in_place(arithmetic.pow))
    __matmul__ = _operator(products.matmul)
    __rmatmul__ = _operator(products.matmul, reflected=True)
    __and__ = _operator(comparison.bitwise_and)
    __rand__ = _operator(comparison.bitwise_and, reflected=True)
    __iand__ = _operator(in_place(comparison.bitwise_and))
    __or__ = _operator(comparison.bitwise_or)
    __ror__ = _operator(comparison.bitwise_or, reflected=True)
    __ior__ = _operator(in_place(comparison.bitwise_or))
    __xor__ = _operator(comparison.bitwise_xor)
    __rxor__ = _operator(comparison.bitwise_xor, reflected=True)
    __ixor__ = _operator(in_place(comparison.bitwise_xor))
    __eq__ = _operator(comparison.eq)  # type: ignore[assignment]
    __ne__ = _operator(comparison.ne)  # type: ignore[assignment]
    __lt__ = _operator(comparison.lt)
    __le__ = _operator(comparison.le)
    __gt__ = _operator(comparison.gt)
    __ge__ = _operator(comparison.ge)
    __neg__ = unary.neg
    __pos__ = conversion.clone
    __abs__ = unary.abs
    __invert__ = comparison.bitwise_not
    __getitem__ = indexing.getitem
    __setitem__ = inplace.setitem
