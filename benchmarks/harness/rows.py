"""One measured case."""

from dataclasses import dataclass, field

from benchmarks.harness.timing import Timing

OURS = "lanework"  # contenders whose names begin otherwise are peers


@dataclass
class Row:
    """The timings of a case, with any further columns in `details`."""

    timings: dict[str, Timing] = field(default_factory=dict)
    details: dict[str, float | str | None] = field(default_factory=dict)
    floor: float | None = None  # seconds
    in_cache: bool = False  # the data may fit in a cache, so the floor is no bound
    scored: bool = True  # the targets apply to this row
    case: str = ""
    error: str | None = None

    @property
    def seconds(self) -> float | None:
        return self.timings[OURS].seconds if OURS in self.timings else None

    @property
    def peers(self) -> dict[str, Timing]:
        return {name: t for name, t in self.timings.items() if not name.startswith(OURS)}

    @property
    def failed(self) -> bool:
        """Whether Lanework, rather than a peer, went wrong."""
        ours = (t for name, t in self.timings.items() if name.startswith(OURS))
        return bool(self.error) or any(t.error for t in ours)

    @property
    def speedup(self) -> float | None:
        """The fastest working peer's time over ours."""
        times = [t.seconds for t in self.peers.values() if t.seconds]
        return min(times) / self.seconds if times and self.seconds else None

    @property
    def floor_share(self) -> float | None:
        """Our speed as a fraction of the floor's."""
        return self.floor / self.seconds if self.floor and self.seconds else None
