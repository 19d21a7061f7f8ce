"""The likeliest token in fp32, without the fp32 logit of every token.

A product in int8, with a bound on its error, gives each logit a ceiling. A token whose ceiling lies below
another's logit cannot win, and the few that are left are scored in fp32. So int8 decides only the cost.
"""

import functools

import torch
from torch import Tensor

# Pieces that stay in the processor's cache.
_TOKENS_AT_ONCE, _PAIRS_AT_ONCE = 1024, 256
# One logit by itself costs about as much as this many in a matrix product.
_PRICE_OF_A_PAIR = 128
_LEAST_ROWS, _LEAST_TOKENS, _LEAST_WIDTH = 16, 8192, 256


def pays(weight: Tensor, rows: int) -> bool:
    """`weight` is [vocabulary, width]. An inference tensor would not tell that it has been changed."""
    large = rows >= _LEAST_ROWS and len(weight) >= _LEAST_TOKENS and weight.shape[1] >= _LEAST_WIDTH
    plain = weight.is_cpu and weight.dtype == torch.float32 and not weight.is_inference()
    return large and plain and _multiplies_int8()


class Shortlist:
    def __init__(self, weight: Tensor, bias: Tensor | None, sample: Tensor) -> None:
        """`weight` is [vocabulary, width]. Rows that resemble `sample` [rows, width] are the fastest."""
        self._weight, self._bias = weight, weight.new_zeros(len(weight)) if bias is None else bias
        self._versions = weight._version, self._bias._version
        # Rounding loses least on centred numbers whose dimensions have like sizes.
        self._mean_token, self._mean_row = weight.mean(0), sample.mean(0)
        spread = weight[:: len(weight) // _TOKENS_AT_ONCE].std(0) / sample.square().mean(0).sqrt()
        self._balance = spread.sqrt().nan_to_num(1).clamp(1e-3, 1e3)
        # The last piece reaches back, so that all are whole.
        starts = torch.arange(0, len(weight), _TOKENS_AT_ONCE).clamp_max(len(weight) - _TOKENS_AT_ONCE)
        self._tokens = starts[:, None] + torch.arange(_TOKENS_AT_ONCE)
        self._pieces = [self._piece(weight[tokens], self._bias[tokens]) for tokens in self._tokens]

    def likeliest(self, rows: Tensor) -> Tensor | None:
        """[rows, width] to ids [rows], the first on a tie. None where the whole product must decide."""
        if self._versions != (self._weight._version, self._bias._version):
            return None
        ceilings, highest, unit = self._ceilings(rows)
        # Any logit is a floor for the best one, and that under the highest ceiling is a good one.
        row, piece = torch.arange(len(rows)), highest.argmax(0)
        floor = self._logits(rows, row, self._tokens[piece, ceilings[piece, row].argmax(-1)]) / unit
        if not (highest.isfinite().all() and floor.isfinite().all()):
            return None
        piece, row = (highest >= floor).nonzero(as_tuple=True)
        kept, place = (ceilings[piece, row] >= floor[row, None]).nonzero(as_tuple=True)
        if len(kept) * _PRICE_OF_A_PAIR > len(rows) * len(self._weight):
            return None
        row, token = row[kept], self._tokens[piece[kept], place]
        logits = self._logits(rows, row, token)
        best = logits == floor.scatter_reduce(0, row, logits, "amax", include_self=False)[row]
        return token.new_full((len(rows),), len(self._weight)).scatter_reduce(
            0, row[best], token[best], "amin"
        )

    def _ceilings(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[pieces, rows, tokens], their highest [pieces, rows], and the logits in one unit of them [rows]."""
        whole, step, size, error = _rounded((rows - self._mean_row) * self._balance)
        # The most that fp32 itself can be off, in the sums here and in the logit.
        rounding = torch.finfo(rows.dtype).eps * rows.shape[1] * (rows.norm(dim=1) + self._mean_row.norm())
        own = [rows @ self._mean_token, torch.ones_like(step), error, size + error, rounding]
        terms = torch.stack(own, dim=1) / step[:, None]
        found = rows.new_empty(len(self._pieces), len(rows), _TOKENS_AT_ONCE)
        highest = []
        for (tokens, steps, their_terms), ceilings in zip(self._pieces, found, strict=True):
            ceilings.copy_(torch._int_mm(whole, tokens.T)).mul_(steps).addmm_(terms, their_terms)
            highest.append(ceilings.amax(-1))
        return found, torch.stack(highest), step

    def _piece(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Some tokens in int8, their steps, and the [5, tokens] that meet a row's terms in `_ceilings`.

        By Cauchy-Schwarz, rounding x and w moves x·w by at most |x's error| |w| + |rounded x| |w's error|.
        """
        centred = weight - self._mean_token
        whole, step, size, error = _rounded(centred / self._balance)
        offset = centred @ self._mean_row + bias + 8 * torch.finfo(bias.dtype).eps * bias.abs()
        length = weight.norm(dim=1) + self._mean_token.norm()
        return whole, step, torch.stack([torch.ones_like(step), offset, size, error, length])

    def _logits(self, rows: Tensor, row: Tensor, token: Tensor) -> Tensor:
        """[pairs]. Each is summed alone, so it rounds alike whatever else was shortlisted."""
        pairs = zip(row.split(_PAIRS_AT_ONCE), token.split(_PAIRS_AT_ONCE), strict=True)
        sums = [self._weight.index_select(0, t).mul_(rows.index_select(0, r)).sum(-1) for r, t in pairs]
        return torch.cat(sums) + self._bias[token]


def _rounded(x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """[rows, width] in int8; then each row's step, its length, and the length of its rounding error."""
    step = x.abs().amax(1).clamp_min(1e-12) / 127
    whole = (x / step[:, None]).round_()
    return whole.to(torch.int8), step, x.norm(dim=1), (x - whole * step[:, None]).norm(dim=1)


@functools.cache
def _multiplies_int8() -> bool:
    """torch is slow at it without VNNI, and wrong where `ONEDNN_MAX_CPU_ISA` forbids that."""
    if not torch.cpu._is_vnni_supported():
        return False
    largest = torch.full((_LEAST_ROWS, _LEAST_WIDTH), 127, dtype=torch.int8)
    return bool(torch._int_mm(largest, largest.T).eq(127 * 127 * _LEAST_WIDTH).all())
