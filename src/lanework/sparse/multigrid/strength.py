"""Which connections between nodes matter.

Sizes are measured after scaling the matrix to a unit diagonal, and compared with the largest
nearby, so neither units nor the length of a stencil change the outcome. There are two relations.
A *link* is strong for both of its ends: aggregates grow along links, and so never across a jump in
the coefficients or across the weak direction of an anisotropy. A *pull* is one-sided: a soft node
follows a stiff neighbour, which ignores it. Interpolation follows pulls.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from lanework.lang.intrinsics import index, unroll
from lanework.lang.types import Array
from lanework.runtime.buffer import Buffer
from lanework.runtime.kernel import kernel
from lanework.sparse.compressed import CompressedRows
from lanework.sparse.sparse_products.blocks import BlockRows, by_rows, span

# Shares of the largest nearby. In stretched bilinear elements, the weak entries reach a quarter.
_LINK = _PULL = 0.26
# A node is swept if its entries differ from their mirror images by this share of their sum.
_SKEW = 0.5
# A node whose pulls add up to less than this share of its diagonal is left to the smoother.
_DOMINATED = 0.1
UNPLACED, LEFT_OUT = -1, -2
"""In place of an aggregate: none yet, and none ever."""


class Strength(NamedTuple):
    """Node i's links are the first ``degrees[i]`` of `links` from its row's start on.

    `pulls` is at most 1 for each entry, and 0 where it is weak. `owners` says which nodes are
    `LEFT_OUT`; the others are `UNPLACED`. For an unsymmetric matrix, `swept` marks the nodes where
    convection outweighs diffusion.
    """

    links: Array
    degrees: Array
    pulls: Array
    owners: Array
    swept: Array


@kernel(checked=False)
def _measure(
    A: BlockRows,
    scales: Array,
    modes: Array,
    sign: float,
    sizes: Array,
    largest: Array,
    reach: Array,
) -> None:
    """Find the size of each scaled block, each row's largest, and the size of the scaled modes."""
    node, most = index(), np.float32(0)
    for entry in range(*span(A, node)):
        other, total = int(A.columns[entry]), A.values.dtype.type(0)
        if A.tall == 1:
            # Only an entry that draws its two unknowns toward the mode counts.
            total = -sign * A.values[entry] * scales[node] * scales[other]
            total = -total if (modes[0, node] < 0) != (modes[0, other] < 0) else total
            total = abs(total) if len(modes) > 1 else max(total, 0)
        else:
            for p in range(A.tall):
                for q in unroll(A.wide):
                    scaled = A.at(entry, p, q) * scales[node * A.tall + p]
                    total += np.square(scaled * scales[other * A.wide + q])
            total = math.sqrt(total / A.tall)
        size = sizes[entry] = np.float32(total if other != node else 0)
        most = max(most, size)
    total = A.values.dtype.type(0)
    for row in range(node * A.tall, (node + 1) * A.tall):
        for mode in range(len(modes)):
            total += np.square(modes[mode, row] / scales[row]) if scales[row] else 0
    largest[node], reach[node] = most, math.sqrt(total)


@kernel(checked=False)
def _compare_mirrored(A: CompressedRows, sizes: Array, skew: float, swept: Array) -> None:
    node, difference, total = index(), np.float32(0), np.float32(0)
    for entry in range(*span(A, node)):
        across = A.find(A.columns[entry], node)
        image = sizes[across] if across >= 0 else 0
        difference, total = difference + abs(sizes[entry] - image), total + sizes[entry] + image
    swept[node] = difference > np.float32(skew) * total


@kernel(checked=False)
def _classify(
    A: CompressedRows, largest: Array, reach: Array, link: float, pull: float, strength: Strength
) -> None:
    """Find the links, and turn sizes into pulls."""
    node, degree = index(), 0
    start, stop = span(A, node)
    most = total = reach.dtype.type(0)
    for entry in range(start, stop):
        other, size = A.columns[entry], strength.pulls[entry]
        strength.links[start + degree] = other
        degree += int(size > np.float32(link) * max(largest[node], largest[other]))
        most, total = max(most, size * reach[other]), total + size * reach[other]
    needed = total > _DOMINATED * reach[node] and reach[node] > 0
    scale = 1 / most if needed else 0
    for entry in range(start, stop):
        share = np.float32(strength.pulls[entry] * reach[A.columns[entry]] * scale)
        strength.pulls[entry] = share if share > np.float32(pull) else 0
    strength.degrees[node] = degree if needed else 0
    strength.owners[node] = UNPLACED if needed else LEFT_OUT


def find_strength(
    A: BlockRows, scales: Buffer, modes: Buffer, sign: int, hermitian: bool
) -> Strength:
    """Classify a matrix's entries, given the inverse square roots of its diagonal."""
    device, nodes, entries, kind = scales.device, A.height, len(A.columns), A.columns.dtype
    strength = Strength(
        links=Buffer.empty(device, entries, kind),
        degrees=Buffer.empty(device, nodes, kind),
        pulls=Buffer.empty(device, entries, np.float32),
        owners=Buffer.empty(device, nodes, kind),
        swept=None if hermitian else Buffer.empty(device, nodes, bool),
    )
    largest, reach = (Buffer.empty(device, nodes, each) for each in (np.float32, scales.dtype))
    by_rows(_measure, nodes, device)(A, scales, modes, float(sign), strength.pulls, largest, reach)
    if not hermitian:
        by_rows(_compare_mirrored, nodes, device)(A.pattern, strength.pulls, _SKEW, strength.swept)
    by_rows(_classify, nodes, device)(A.pattern, largest, reach, _LINK, _PULL, strength)
    return strength
