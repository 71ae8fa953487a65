"""Lays a directed graph out in rows, top to bottom, so that no link runs through a node."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import pairwise
from statistics import fmean

type Key = Hashable
type Link = tuple[Key, Key]
type Point = tuple[float, float]

MARGIN, GAP_ACROSS, GAP_DOWN = 8, 18, 26
SWEEPS = 4


@dataclass(frozen=True)
class Layout:
    width: int
    height: int
    centres: dict[Key, Point]
    #: For each link, from its tail to its head.
    routes: dict[Link, list[Point]]


def lay_out(sizes: Mapping[Key, Point], links: Sequence[Link]) -> Layout:
    """`sizes` gives each node's width and height, with the first node first."""
    upward = _closing_loops(list(sizes), links)
    downward = {link: (link[1], link[0]) if link in upward else link for link in links}
    rank = _ranks(list(sizes), list(downward.values()))
    # A long link has a waypoint in each row that it passes. Links that go the same way to one node share theirs.
    chains: dict[Link, list[Key]] = {}
    for link, (top, bottom) in downward.items():
        waypoints: dict[Key, int] = {
            ("via", link[1], link in upward, row): row for row in range(rank[top] + 1, rank[bottom])
        }
        rank |= waypoints
        chains[link] = [top, *waypoints, bottom]
    rows: list[list[Key]] = [[] for _ in range(max(rank.values()) + 1)]
    for key, row in rank.items():
        rows[row].append(key)
    widths = {key: sizes[key][0] if key in sizes else 0 for key in rank}
    x = _across(rows, widths, list(dict.fromkeys(pair for chain in chains.values() for pair in pairwise(chain))))

    heights = [max(sizes[key][1] for key in row if key in sizes) for row in rows]
    y, depth = [], float(MARGIN)
    for height in heights:
        y.append(depth + height / 2)
        depth += height + GAP_DOWN
    routes = {}
    for link, chain in chains.items():
        points = []
        for key in chain:
            aside = widths[key] * 0.3 if link in upward else 0  # so that a loop's two ways do not coincide
            half = (sizes[key][1] if key in sizes else heights[rank[key]]) / 2
            points += [(x[key] + aside, y[rank[key]] - half), (x[key] + aside, y[rank[key]] + half)]
        routes[link] = points[-2:0:-1] if link in upward else points[1:-1]
    width = max(x[key] + widths[key] / 2 for key in rank) + MARGIN
    return Layout(
        round(width), round(depth - GAP_DOWN + MARGIN), {key: (x[key], y[rank[key]]) for key in sizes}, routes
    )


def _closing_loops(nodes: list[Key], links: Sequence[Link]) -> set[Link]:
    """The links that lead back to a node on the way to them, in a search depth first."""
    following = defaultdict(list)
    for tail, head in links:
        following[tail].append(head)
    seen: set[Key] = set()
    closing: set[Link] = set()

    def search(way: tuple[Key, ...]) -> None:
        seen.add(way[-1])
        for head in following[way[-1]]:
            if head in way:
                closing.add((way[-1], head))
            elif head not in seen:
                search((*way, head))

    for node in nodes:
        if node not in seen:
            search((node,))
    return closing


def _ranks(nodes: list[Key], links: list[Link]) -> dict[Key, int]:
    above: dict[Key, list[Key]] = {node: [] for node in nodes}
    for top, bottom in links:
        above[bottom].append(top)
    rank = dict.fromkeys(nodes, 0)
    for node in TopologicalSorter(above).static_order():
        rank[node] = max((rank[top] + 1 for top in above[node]), default=0)
    return rank


def _across(rows: list[list[Key]], widths: Mapping[Key, float], links: list[Link]) -> dict[Key, float]:
    """Sweep down and up, each time putting a row's nodes as near to their neighbours as there is room for."""
    above, below = defaultdict(list), defaultdict(list)
    for top, bottom in links:
        above[bottom].append(top)
        below[top].append(bottom)
    x = dict.fromkeys(widths, 0.0)
    for sweep in range(2 * SWEEPS + 1):
        neighbours, order = (below, rows[::-1]) if sweep % 2 else (above, rows)
        for row in order:
            wanted = {key: _wish(key, neighbours[key], x, widths) for key in row}
            row.sort(key=wanted.__getitem__)
            x |= _spread(row, wanted, widths)
    left = min(x[key] - widths[key] / 2 for key in x)
    return {key: x[key] - left + MARGIN for key in x}


def _wish(key: Key, neighbours: list[Key], x: Mapping[Key, float], widths: Mapping[Key, float]) -> float:
    # Nodes follow nodes and waypoints follow waypoints, which keeps both the main path and long links straight.
    alike = [each for each in neighbours if bool(widths[each]) == bool(widths[key])] or neighbours
    return fmean(x[each] for each in alike) if alike else x[key]


def _spread(row: list[Key], wanted: Mapping[Key, float], widths: Mapping[Key, float]) -> dict[Key, float]:
    """Keep the order and the gaps. Nodes that would overlap move as one block, and waypoints give way to them."""
    offsets = {row[0]: 0.0}
    for before, key in pairwise(row):
        offsets[key] = offsets[before] + (widths[before] + widths[key]) / 2 + GAP_ACROSS

    def shift(block: list[Key]) -> float:
        return fmean(wanted[key] - offsets[key] for key in [key for key in block if widths[key]] or block)

    blocks: list[list[Key]] = []
    for key in row:
        blocks.append([key])
        while len(blocks) > 1 and shift(blocks[-2]) > shift(blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
    return {key: offsets[key] + moved for block in blocks for moved in [shift(block)] for key in block}
