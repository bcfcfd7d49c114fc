"""`eqsat optimize`."""

import gc
from pathlib import Path
from typing import Any

import click

from eqsat.cli.arguments import FILE, names, ranges, shapes, sizes
from eqsat.cli.outputs import check_outputs
from eqsat.cli.terminal import print_report, progress, written

NOT_NEGATIVE = click.FloatRange(min=0)


@click.command()
@click.argument("model", type=FILE)
@click.option("-o", "--output", type=FILE, required=True, help="Where to write the result. It may be MODEL itself.")
@click.option("--report", type=FILE, help="Also write the report here, as JSON.")
@click.option("--exact", is_flag=True, help="Use only rules that change no floating-point result.")
@click.option("--verify/--no-verify", default=True, help="Run both models and compare them.  [default: verify]")
@click.option("--feeds", type=FILE, help="An .npz file of inputs to verify on, in place of seeded ones.")
@click.option("--check-sizes", multiple=True, callback=sizes, metavar="DIM=N,...", help="Verify at these sizes.")
@click.option("--strict", is_flag=True, help="Write nothing, and fail, unless the result is verified.")
@click.option("--tolerance", type=NOT_NEGATIVE, help="The relative error allowed.  [default: by the element type]")
@click.option("--rules", type=FILE, multiple=True, help="A Python file of further rules.")
@click.option("--skip", multiple=True, metavar="NAME,...", help="Rules or families to leave out; see `eqsat rules`.")
@click.option("--conservative", is_flag=True, help="Keep the spellings that other tools' fusers look for.")
@click.option("--opset", type=int, help="Raise the ONNX opset, so that its newer operators can be used.")
@click.option("--cost", default="latency", metavar="NAME", help="latency (the default), nodes, flops or measured.")
@click.option("--tune", is_flag=True, help="Time the alternatives on this machine, and keep the fastest.")
@click.option("--threads", type=click.IntRange(1), metavar="N", help="With --tune, time on N threads.  [default: 1]")
@click.option("--provider", metavar="NAME", help="With --tune, time on this execution provider.  [default: cpu]")
@click.option("--profile", type=FILE, help="Where --tune or --cost measured finds and keeps its timings.")
@click.option(
    "--typical-sizes",
    multiple=True,
    callback=ranges,
    metavar="DIM=N,...",
    help="The sizes that dynamic dimensions will have. A size may be a range, such as 1..448.",
)
@click.option(
    "--max-growth",
    type=click.FloatRange(min=1),
    metavar="RATIO",
    help="Let the file grow to this many times its size, where that buys speed.",
)
@click.option(
    "--extractor",
    type=click.Choice(["greedy", "default", "optimal"]),
    default="default",
    help="How hard to look for the cheapest graph.",
)
@click.option(
    "--time-limit",
    type=NOT_NEGATIVE,
    default=600,
    show_default=True,
    metavar="SECONDS",
    help="Then take the best result so far.",
)
@click.option("--input-shapes", multiple=True, callback=shapes, metavar="NAME:N,N,...", help="Fix an input's shape.")
@click.option("--dims", multiple=True, callback=sizes, metavar="DIM=N,...", help="Fix named dimensions.")
@click.option("--distinct-dims", is_flag=True, help="Dimensions of one name may differ, even where they meet.")
@click.option("--outputs", multiple=True, metavar="NAME,...", help="Make these values the outputs.")
@click.option("--protect", multiple=True, metavar="NAME,...", help="Keep these values, and the nodes that make them.")
@click.option(
    "--max-constant-bytes", type=click.IntRange(min=0), metavar="N", help="Make no new constant larger than this."
)
@click.option("--constant-initializers", is_flag=True, help="Treat initializers that are also inputs as constants.")
@click.option(
    "--strategy",
    type=click.Choice(["saturation", "greedy", "backtracking"]),
    default="saturation",
    help="How to search.",
)
@click.option("--order", metavar="SEED|NAME,...", help="Of the greedy passes: shuffled, or these rules first.")
@click.option("--format", metavar="NAME", help="The format of MODEL, where its content does not tell.")
def optimize(model: Path, output: Path, report: Path | None, **options: Any) -> None:
    """Write the cheapest graph found that computes what MODEL does."""
    import eqsat
    from eqsat.api.options import library_with
    from eqsat.api.report import VerificationError
    from eqsat.graph.suffixes import formats_named_by

    gc.disable()  # the process ends with this one result, so nothing needs collecting
    others = (options["feeds"], options["profile"], *options["rules"])
    check_outputs([output, report], [model], others, options["format"], in_place=True)
    options.update({key: names(options[key]) for key in ("skip", "outputs", "protect")})
    options["rules"] = library_with(options["rules"])
    if order := options["order"]:
        options["order"] = int(order) if order.isdecimal() else names([order])
    to = "onnx" if formats_named_by(output) == ["ONNX"] else None
    with progress() as say:
        try:
            result = eqsat.optimize(model, to=to, progress=say, **options)
        except VerificationError as error:
            if report:
                error.report.save(report)
            raise
        say("writing")
        before = result.graph.format.stored_bytes(model)
        result.save(output)
    if report:
        result.report.save(report)
    print_report(result.report, written(output, before, result.graph.format.stored_bytes(output)))
