"""`eqsat explain`."""

from pathlib import Path
from typing import Any

import click

from eqsat.cli.arguments import FILE, names
from eqsat.cli.optimize import optimize
from eqsat.cli.outputs import check_outputs
from eqsat.cli.terminal import progress

# The options of `eqsat optimize` that are taken over, since they steer its result.
STEERING = {
    "strategy",
    "rules",
    "skip",
    "exact",
    "conservative",
    "opset",
    "cost",
    "typical_sizes",
    "max_growth",
    "dims",
    "format",
}


@click.command()
@click.argument("model", type=FILE)
@click.argument("value", required=False)
@click.option("--change", type=click.IntRange(1), metavar="N", help="Take the value of this change of the list.")
@click.option("--steps", is_flag=True, help="Print the chains of all values.")
@click.option(
    "--why-not", metavar="RULE", help="Say what kept this rule from firing, at VALUE or where it came nearest."
)
@click.option("--rounds", is_flag=True, help="Print the figures of each round instead.")
@click.option("--draw", type=FILE, help="Draw before and after, around VALUE, to a .svg, .png, .pdf or .dot file.")
@click.option(
    "--egraph", type=FILE, help="Write the e-graph: a picture around VALUE, whole (.json) or for egglog (.egg)."
)
def explain(
    model: Path,
    value: str | None,
    change: int | None,
    steps: bool,
    why_not: str | None,
    rounds: bool,
    draw: Path | None,
    egraph: Path | None,
    **options: Any,
) -> None:
    """List what changes in MODEL and what that saves; or print the chain of rules that rewrites VALUE."""
    if rounds + steps + bool(why_not) > 1 or (value is not None) + bool(change) + steps > 1:
        raise click.UsageError("give one of --rounds, --steps and --why-not, and one of VALUE, --change and --steps")
    import eqsat
    from eqsat.api.options import library_with
    from eqsat.draw.picture import check_name
    from eqsat.support.files import about

    is_export = egraph and egraph.suffix.lower() in (".json", ".egg")
    for path in filter(None, (draw, None if is_export else egraph)):
        check_name(path)
    check_outputs([draw, egraph], [model], options["rules"], options["format"])
    options.update(skip=names(options["skip"]), rules=library_with(options["rules"]))
    with progress() as say:
        trace = rounds and options["strategy"] == "saturation"
        result = eqsat.optimize(model, verify=False, trace=trace, progress=say, **options)
    with about(model):
        value = result.report.value_of(change) if change else value
        if rounds or why_not:
            answer: object = result.why_not(why_not, value) if why_not else result.egraph.rounds
        else:
            answer = result.explain().in_full if steps else result.explain(value)
    if draw:
        result.draw(value).save(draw)
    if egraph:
        (result.egraph if is_export else result.egraph.draw(value)).save(egraph)
    click.echo(repr(answer))


explain.params += [parameter for parameter in optimize.params if parameter.name in STEERING]
