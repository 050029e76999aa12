"""KV cache formats in plain PyTorch: what attention reads back after a write.

A format takes one layer's queries, keys and values as float32 [heads, tokens, channels],
for a whole number of pages, and returns the keys and values as they are read.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

PAGE = 128
KeysAndValues = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Format:
    bytes_per_token: int  # For one head of size 128.
    read_back: Callable[[Tensor, Tensor, Tensor], KeysAndValues]
    # The first page and the query's own page stay in 16 bits, outside the cache.
    has_side_pool: bool = False


def rotation(like: Tensor) -> Tensor:
    """A Hadamard matrix with int4_page_mean's signs, for the last dimension."""
    size = like.shape[-1]
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    signs = 1 - 2 * (torch.arange(size) ** 3 % 257 % 2)
    return (signs[:, None] * matrix / size**0.5).to(like)


def dot(one: Tensor, other: Tensor) -> Tensor:
    return (one * other).sum(-1, keepdim=True)


def as_fp16(x: Tensor) -> Tensor:
    return x.half().float()


def paged(x: Tensor) -> Tensor:
    return x.unflatten(-2, (-1, PAGE))


def fp8(_queries: Tensor, keys: Tensor, values: Tensor) -> KeysAndValues:
    """With scales of 1, as for a checkpoint that brings none."""
    keys, values = (x.clamp(-448, 448).to(torch.float8_e4m3fn).float() for x in (keys, values))
    return keys, values


def round_with_zero_point(x: Tensor) -> Tensor:
    turn = rotation(x)
    x = x @ turn
    low = x.amin(-1, keepdim=True).clamp(max=0)
    high = x.amax(-1, keepdim=True).clamp(min=0)
    scale = ((high - low) / 15).clamp(min=1e-6)
    zero = (-low / scale).round()
    codes = (x / scale + zero).round().clamp(0, 15)
    return ((codes - zero) * scale) @ turn.T


def stock_int4(_queries: Tensor, keys: Tensor, values: Tensor) -> KeysAndValues:
    return round_with_zero_point(keys), round_with_zero_point(values)


def plain_page_means(_queries: Tensor, keys: Tensor, values: Tensor) -> KeysAndValues:
    """Stock's int4 of what is left of each key after its page's mean."""
    means = as_fp16(paged(keys).mean(-2, keepdim=True))
    keys = round_with_zero_point(paged(keys) - means) + means
    return keys.flatten(1, 2), round_with_zero_point(values)


def as_logarithm(x: Tensor) -> Tensor:
    return ((x.log2() * 1024).round() / 1024).exp2()


def round_symmetric(x: Tensor, store_scale: Callable[[Tensor], Tensor]) -> Tensor:
    """Sixteen levels around zero, at the best of four ranges, with the error at right angles to x."""
    peak = x.abs().amax(-1, keepdim=True).clamp(min=1e-12)
    best, best_fit = torch.zeros_like(x), torch.full_like(peak, -1)
    for clip in (1.0, 0.94, 0.88, 0.82):
        levels = (x * (7.5 / clip / peak)).floor().clamp(-8, 7) + 0.5
        fit = dot(levels, x) ** 2 / dot(levels, levels)
        best = torch.where(fit > best_fit, levels, best)
        best_fit = torch.maximum(fit, best_fit)
    return best * store_scale(dot(x, x) / dot(best, x).clamp(min=1e-20))


def round_around_mean(queries: Tensor, keys: Tensor, mean: Tensor) -> Tensor:
    """Each key as a multiple of the mean plus codes. The multiple is fitted to the token's own queries."""
    along = dot(keys, mean) / dot(mean, mean).clamp(min=1e-20)
    rest = round_symmetric(keys - along * mean, as_fp16)
    queries = torch.nn.functional.normalize(queries, dim=-1)
    probe = (queries * dot(queries, mean)).mean(0) + mean / keys.shape[-1]
    shift = dot(probe, keys - mean - rest) / dot(probe, mean).clamp(min=1e-20)
    return (1 + as_fp16(shift)) * mean + rest


def page_mean(queries: Tensor, keys: Tensor, values: Tensor, *, generated: bool) -> KeysAndValues:
    """A prompt's page has its own mean. A generated page has that of the page before, less its last 16."""
    turn = rotation(keys)
    by_group = (queries @ turn).unflatten(0, (len(keys), -1)).transpose(0, 1)
    pages: list[Tensor] = []
    for own_queries, page in zip(by_group.split(PAGE, -2), (keys @ turn).split(PAGE, -2), strict=True):
        source = pages[-1][:, :-16] if generated and pages else page
        pages.append(round_around_mean(own_queries, page, as_fp16(source.mean(-2, keepdim=True))))
    return torch.cat(pages, -2) @ turn.T, round_symmetric(values @ turn, as_logarithm) @ turn.T


def round_balanced(tiles: Tensor, bits: int) -> Tensor:
    """KVarN's rounding of the rows of each tile, after it has evened out the rows' and columns' spread."""

    def imbalance(x: Tensor) -> Tensor:
        spreads = [x.std(dim).clamp(min=1e-8) for dim in (-1, -2)]
        rows, columns = (spread.amax(-1) / spread.amin(-1) for spread in spreads)
        return (rows + columns)[..., None, None]

    # A row's own divisor cancels in its scale and offset, so only the columns' is kept.
    columns = best = torch.ones_like(tiles[..., :1, :])
    balanced, least = tiles, imbalance(tiles)
    for _ in range(8):
        spread = balanced.std(-2, keepdim=True).clamp(min=1e-4)
        columns = columns * spread
        balanced = balanced / spread
        balanced = balanced / balanced.std(-1, keepdim=True).clamp(min=1e-4)
        now = imbalance(balanced)
        best = torch.where(now < least, columns, best)
        least = torch.minimum(now, least)
    x = tiles / best
    low = x.amin(-1, keepdim=True)
    scale = ((x.amax(-1, keepdim=True) - low) / (2**bits - 1)).clamp(min=1e-10)
    return (((x - low) / scale).round() * scale + low) * best


def kvarn(_queries: Tensor, keys: Tensor, values: Tensor, *, value_bits: int) -> KeysAndValues:
    """After arXiv 2606.03458: keys are rounded by channel, and values by token."""
    turn = rotation(keys)
    keys = round_balanced(paged(keys @ turn).mT, 4).mT
    values = round_balanced(paged(values @ turn), value_bits)
    return keys.flatten(1, 2) @ turn.T, values.flatten(1, 2) @ turn.T


FORMATS = {
    "fp8": Format(256, fp8),
    "int4_per_token_head": Format(136, stock_int4),
    "plain-page-means": Format(138, plain_page_means),
    "int4_page_mean": Format(136, partial(page_mean, generated=False)),
    "int4_page_mean-generated": Format(136, partial(page_mean, generated=True)),
    "int4_page_mean-with-pool": Format(136, partial(page_mean, generated=False), has_side_pool=True),
    "kvarn-k4v4": Format(140, partial(kvarn, value_bits=4), has_side_pool=True),
    # No server can do this, since a tile is read before it is full. It shows what the side pool adds.
    "kvarn-k4v4-no-pool": Format(140, partial(kvarn, value_bits=4)),
    "kvarn-k4v2": Format(108, partial(kvarn, value_bits=2), has_side_pool=True),
}
