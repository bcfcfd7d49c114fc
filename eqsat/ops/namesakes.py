"""Input dimensions of one name. Exporters call many different lengths "seq", and runtimes do not hold them to it.

So each such axis gets a size of its own, and two are made one again only where the graph brings them together.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace

from eqsat.graph import Dim, Graph, Mismatch, Node, Sym, dims
from eqsat.ops.analysis import Analysis, begin
from eqsat.ops.axes import parsed
from eqsat.ops.interpreter import parts_of
from eqsat.ops.layout import Expand, Reshape
from eqsat.ops.op import Term
from eqsat.support.groups import Groups

Place = tuple[str, int]  # an input, and one of its axes


def told_apart(graph: Graph, always: bool = False) -> Graph:
    """With the names `seq`, `seq#1`, ... for axes named `seq` that are not known to be equal, or `always`."""
    if graph.format.holds_to_dim_names and not always:
        return graph
    stems, groups = _names_in(graph), Groups()
    named = len(set(stems.values()))
    while len(set((names := _names(stems, groups)).values())) > named:
        if always or not _join(_renamed(graph, names).pruned(), stems, names, groups):
            return _renamed(graph, names)
    return graph


def as_declared(graph: Graph) -> Graph:
    """With the inputs that it had before `told_apart`."""
    names = _names_in(graph)
    return _renamed(graph, {place: stem_of(name) for place, name in names.items() if stem_of(name) in names.values()})


def _names_in(graph: Graph) -> dict[Place, str]:
    axes = (((name, axis), dim) for name, type in graph.inputs.items() for axis, dim in enumerate(type.shape or ()))
    return {place: dim.atom.name for place, dim in axes if isinstance(dim, Sym) and dim.atom}


def stem_of(name: str) -> str:
    stem, _, number = name.rpartition("#")
    return stem if stem and number.isdigit() else name


def _names(stems: Mapping[Place, str], groups: Groups) -> dict[Place, str]:
    taken, given = set[str](), dict[Place, str]()
    for place, stem in stems.items():
        if groups.leader(place) not in given:
            free = (f"{stem}#{n}" for n in range(1, 2 * len(stems) + 1))
            name = next(n for n in free if n not in taken and n not in stems.values()) if stem in taken else stem
            taken.add(given.setdefault(groups.leader(place), name))
    return {place: given[groups.leader(place)] for place in stems}


def _renamed(graph: Graph, names: Mapping[Place, str]) -> Graph:
    def sized(place: Place, dim: Dim) -> Dim:
        return dims.size(names[place], int(dims.span(dim)[0]), dims.span(dim)[1]) if place in names else dim

    inputs = {
        name: type._replace(shape=type.shape and tuple(sized((name, i), dim) for i, dim in enumerate(type.shape)))
        for name, type in graph.inputs.items()
    }
    return replace(graph, inputs=inputs)


def _join(graph: Graph, stems: Mapping[Place, str], names: Mapping[Place, str], groups: Groups) -> bool:
    """Joins the namesakes that one pass over the graph brings together, and says whether there were any."""
    places = {name: place for place, name in names.items()}
    stem = {name: stems[place] for name, place in places.items()}
    met, analysis = Groups(), begin(graph)
    forms: dict[Dim, dict[Hashable, dict[str, str]]] = {}  # of each set of sizes that meet
    left, spare = (len(places) - len(set(stems.values())),) * 2
    for node in graph.nodes:
        analysis.add(node)
        meaning = analysis.meanings.get(node)
        for sizes in _in_unknown(node, analysis) if meaning is None else _meetings(meaning):
            known = [item for dim in sizes for item in (forms.get(met.leader(dim)) or _form(dim, stem)).items()]
            for dim in sizes:
                met.join(sizes[0], dim)
            forms[met.leader(sizes[0])] = first = dict(known)
            left -= sum(groups.join(places[first[form][s]], places[own[s]]) for form, own in known for s in own)
        if not left:
            break
    return left < spare


def _form(dim: Dim, stem: Mapping[str, str]) -> dict[Hashable, dict[str, str]]:
    """How a size is computed, in the declared names, with the size that each of those stands for.

    Nothing for one that adds two namesakes up: `a + b` equals `b + a` whatever they are.
    """
    names = dims.names_in(dim)
    own = {stem.get(name, name): name for name in names}
    form = dims.renamed(dim, stem)
    return {form: {s: name for s, name in own.items() if name in stem}} if len(own) == len(names) else {}


def _meetings(meaning: Term) -> Iterator[list[Dim]]:
    """Symbolic sizes that the term needs to be equal, or to broadcast."""
    for term in parts_of(meaning):
        try:
            aligned = list(_aligned(term)) if term.args else []
        except Mismatch:
            continue
        for sizes in aligned:
            parts = {part: None for dim in sizes for part in dims.broadcast_parts(dim) if isinstance(part, Sym)}
            if len(parts) > 1:
                yield list(parts)


def _in_unknown(node: Node, analysis: Analysis) -> Iterator[list[Dim]]:
    """Of the operators that have no meaning until their namesakes are known to be equal."""
    operands = [analysis.facts[name] for name in node.inputs if name]
    if node.op == "EyeLike" and operands:  # it pairs each row with the column of that number
        yield [*(operands[0].shape or ())]
    if node.op == "Reshape" and len(operands) == 2:  # a computed 0 might copy a namesake's size
        x, shape = operands
        if x.shape and shape.contents and isinstance(x.shape[0], Sym) and isinstance(shape.contents[0], Sym):
            yield [x.shape[0], shape.contents[0]]


def _aligned(term: Term) -> Iterator[list[Dim]]:
    op, shapes = term.op, [arg.shape for arg in term.args]
    if op is Reshape:
        yield [dims.product(shapes[0]), dims.product(term.shape)]
        yield [*shapes[0][:1], *term.shape[:1]]  # as in `memory.view(batch, -1, heads, width)`
    elif op is Expand:
        yield from ([dim] for dim in term.shape)
    elif op.axes and len(shapes) > 1:
        signature = op.axes.signature
        found = signature if isinstance(signature, str) else op.apply(signature, shapes, term.attrs)
        labels = parsed(found, tuple(map(len, shapes))) if isinstance(found, str) else found
        by_label = defaultdict(list)
        for own, shape in zip(labels.operands, shapes):
            for label, dim in zip(reversed(own), reversed(shape)):
                by_label[label].append(dim)
        yield from (sizes for label, sizes in by_label.items() if labels.carries(label) or label not in labels.result)
    elif op.expansion:
        yield from _meetings(op.expanded(term.args, term.attrs))
