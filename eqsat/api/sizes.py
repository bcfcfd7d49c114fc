"""What a report says about the work in a graph, and about how its gains depend on the sizes."""

from collections.abc import Iterator, Sequence

from eqsat.cost.estimates import multiply_adds
from eqsat.search.pipeline import Outcome
from eqsat.select.choice import as_read
from eqsat.select.extremes import Prices, loses

WORTH_TELLING = 0.02  # of the cost, or of the multiply-adds
POWERS = [2**n for n in range(15)]


def multiply_adds_of(outcomes: Sequence[Outcome], after: bool) -> int:
    """Of the products and convolutions at the typical sizes. A body counts once."""
    total = 0.0
    for outcome in outcomes:
        selector, lowered = outcome.selector, outcome.lowered
        if after:
            works = ((each.original, selector.work(each)) for each in outcome.choice.candidates)
            terms = [
                lowered.analysis.meanings.get(read.node, work[0]) if read else work[0] for read, work in works if work
            ]
        else:
            terms = list(lowered.analysis.meanings.values())
        total += sum(multiply_adds(term, selector.sizes) for term in terms)
    return round(total)


def size_remarks(outcome: Outcome) -> Iterator[str]:
    sizes, last, choice = outcome.selector.sizes, outcome.last, outcome.last.choice
    if choice.forgone > WORTH_TELLING * choice.cost:
        typical = ",".join(f"{name}={size}" for name, size in sizes.named.items())
        yield (
            f"another form would save {choice.forgone / choice.cost:.0%} at {typical} but lose at other sizes; "
            f"--typical-sizes {typical} takes it"
        )
    before, after = (multiply_adds_of([outcome], False), multiply_adds_of([last], True)) if sizes.told else (0, 0)
    if abs(after - before) > WORTH_TELLING * before and (start := as_read(outcome.selector)):
        for name, typical_size in ((name, sizes.named[name]) for name in sizes.told):
            points = [sizes.at({name: size}) for size in POWERS]
            old, new = Prices(outcome.selector, points), Prices(last.selector, points)
            lost = loses(new.total(choice.kernels), old.total(start.kernels))
            losing = [size for size, is_lost in zip(POWERS, lost) if is_lost]
            nearest = {
                "up": [n for n in losing if n > typical_size][:1],
                "down": [n for n in losing if n < typical_size][-1:],
            }
            for way, size in ((way, size) for way, found in nearest.items() for size in found):
                yield f"the result suits {name}={typical_size}; from about {size} {way} it is slower than the input"
