"""`eqsat rules`."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Flag
from pathlib import Path
from typing import TYPE_CHECKING

import click

from eqsat.cli import arguments
from eqsat.cli.arguments import FILE
from eqsat.cli.outputs import check_outputs

if TYPE_CHECKING:
    from eqsat.rules import Rule, RuleSet

PREAMBLE = """# Rules

`eqsat rules --markdown` writes this page. An equation leaves out the rule's guards, which stand in its family's file
in `rewrites/` and `eqsat/targets/`. `c`, `d`, `v` and `w` are constants and `k` is a constant of one element.
`f` is any elementwise operator of one operand, `g` any of two, and `affine` is `+` or `*`. `--exact` switches off the
[tagged](correctness.md#floating-point) rules, and `--skip` any rule or family.
A result that will be [trained](formats/torch.md#gradients) does without the rules that change gradients, and uses those
that may change them only where they do not.
"""


@click.command()
@click.argument("names", nargs=-1)
@click.option("--markdown", is_flag=True, help="As the reference page of the docs.")
@click.option("--operators", is_flag=True, help="Print the reference page of the operators instead.")
@click.option("--prove", is_flag=True, help="Prove them with z3. The exit status is 1 if one is refuted.")
@click.option(
    "--record", type=FILE, help="With --prove, keep the verdicts in this JSON file, and prove only what changed."
)
@click.option("--jobs", type=click.IntRange(1), help="With --prove, use this many processes.")
@click.option("--discover", is_flag=True, help="Print a file of new, proved rules over the operators NAMES.")
@click.option("--size", type=click.IntRange(1), help="With --discover, the most operators in a pattern; 2 by default.")
@click.option("--skip", multiple=True, metavar="NAME,...", help="With --discover, leave these out of the library.")
@click.option("--rules", "files", type=FILE, multiple=True, help="Take the rules of this Python file instead.")
def rules(
    names: tuple[str, ...],
    markdown: bool,
    operators: bool,
    prove: bool,
    record: Path | None,
    jobs: int | None,
    discover: bool,
    size: int | None,
    skip: tuple[str, ...],
    files: tuple[Path, ...],
) -> None:
    """List the library's rules, or those with the given NAMES or in the families of those names."""
    if markdown + operators + prove + discover > 1:
        raise click.UsageError("give one of --markdown, --operators, --prove and --discover")
    if ((record or jobs) and not prove) or ((size or skip) and not discover):
        raise click.UsageError("--record and --jobs go with --prove, and --size and --skip with --discover")
    from eqsat.api.options import library_with
    from eqsat.library import LIBRARY
    from eqsat.ops import reference

    check_outputs([record], [], files, None)
    if discover:
        from eqsat.workbench import discovery

        known = library_with(files) - arguments.names(skip)
        found = discovery.discover(arguments.names(names), size or 2, known)
        return click.echo(discovery.source(found) if found else "# There is no new rule of this size.")
    chosen = library_with(files) - LIBRARY if files else LIBRARY
    chosen = chosen.only(names) if names else chosen
    if prove:
        from eqsat.cli.proofs import prove_all

        prove_all(chosen, files, record, jobs or 1, keep_others=bool(names))
    else:
        click.echo("\n".join(reference.markdown() if operators else _markdown(chosen) if markdown else _plain(chosen)))


def _names(flags: Flag) -> str:
    return ", ".join(str(flag.name).lower() for flag in flags)


def _marks(rule: Rule) -> str:
    kept = rule.differentiated
    gradients = "" if kept is rule else "may change gradients" if kept else "changes gradients"
    return ", ".join(filter(None, (_names(rule.tags), gradients)))


def _plain(rules: RuleSet) -> Iterator[str]:
    width, marks = max(len(rule.name) for rule in rules), max(len(_marks(rule)) for rule in rules)
    for family in rules.families:
        yield family
        yield from (f"  {r.name:<{width}}  {_marks(r):<{marks}}  {r.equation}" for r in rules if r.family == family)


def _markdown(rules: RuleSet) -> Iterator[str]:
    from eqsat.workbench.proofs.record import recorded, recorded_tally

    yield PREAMBLE
    yield f"{recorded_tally(rules)}. The last column says how far, in the terms of [proofs.md](proofs.md)."
    for family in rules.families:
        yield f"\n## {family}\n\n| Rule | Equation | Tag | Stage | Proved for |\n| --- | --- | --- | --- | --- |"
        for rule in (rule for rule in rules if rule.family == family):
            equation, proved = (text.replace("|", "\\|") for text in (rule.equation, recorded(rule)))
            yield f"| {rule.name} | `{equation}` | {_marks(rule)} | {_names(rule.stage)} | {proved} |"
