"""`barcast train`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from barcast.service.commands._options import (
    FILE,
    OUTPUT,
    Reading,
    device_option,
    load_series,
    load_snapshot,
    reading_options,
)

if TYPE_CHECKING:
    from barcast.model.training.recipe import Recipe
    from barcast.model.training.train import Outcome


@click.command("train")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=FILE)
@click.option("--output", type=OUTPUT, required=True, help="Where to write the model, as safetensors.")
@click.option("--base", type=FILE, help="A snapshot or an MQL5 .net file to start from.  [default: the bundled model]")
@click.option("--scratch", is_flag=True, help="Start from random weights.")
@click.option("--steps", type=int, help="The most steps. The best one is kept.  [default: by the base and the bars]")
@click.option("--learning-rate", type=float, help="AdamW's peak learning rate.  [default: by the base]")
@click.option("--time-limit-s", type=float, help="Stop taking steps after this many seconds.")
@click.option("--seed", default=0, help="The same seed, files and device give the same model.")
@click.option("--age-bias/--no-age-bias", default=True, help="Without it, the block can be exported to a .net file.")
@click.option("--layers", type=int, help="With --scratch.  [default: 3]")
@click.option("--window", type=int, help="With --scratch: the width of the block.  [default: 64]")
@click.option("--key-size", type=int, help="With --scratch.  [default: 16]")
@click.option("--heads", type=int, help="With --scratch.  [default: 4]")
@click.option("--units", type=int, help="With --scratch: how many bars each layer attends to.  [default: 64]")
@reading_options
@device_option
def command(
    files: tuple[Path, ...],
    output: Path,
    base: Path | None,
    scratch: bool,
    reading: Reading,
    device: str,
    **options: Any,
) -> None:
    """Fine-tune a model on history files, or train one from scratch.

    The last bars of each file are held out: some decide when to stop, and the newest compare the result with its base.
    The model is written whatever that comparison says. With --inputs it reads those columns too.
    """
    from tqdm import tqdm

    from barcast.model.devices import choose_device
    from barcast.model.snapshots import snapshot
    from barcast.model.training.train import Progress, retrain

    if scratch and base:
        raise click.UsageError("Give --base or --scratch, not both.")
    if not output.parent.is_dir():
        raise click.BadParameter(f"there is no folder {output.parent}", param_hint="--output")
    snapshot.check_name(output)
    options["inputs"] = reading.inputs and [name.strip() for name in reading.inputs.split(",")]
    recipe, start = _recipe(options), None if scratch else load_snapshot(base)
    recipe.shape(start)
    reading = replace(reading, inputs=",".join(recipe.inputs_read(start)) or None)
    # In order of name, so that the model does not depend on how a shell sorted them.
    series = [load_series(path, reading) for path in sorted(set(files), key=lambda path: (path.name, path))]

    with tqdm(total=1.0, disable=None, leave=False, bar_format="{l_bar}{bar}| {elapsed}<{remaining}{postfix}") as bar:

        def show(progress: Progress) -> None:
            bar.set_description(progress.stage, refresh=False)
            if progress.curve:
                bar.set_postfix_str(f"step {progress.step}, loss {progress.curve[-1].validation_loss:.5f}", False)
            bar.update(progress.fraction - bar.n)

        incumbent = start if start and start.servable else None
        settings, opened = {each.name: reading.settings for each in series}, choose_device(device, "training")
        outcome = retrain(series, incumbent, base=start, recipe=recipe, settings=settings, device=opened, progress=show)
    snapshot.save(outcome.candidate, output)
    _report(outcome, output, "base" if incumbent else "baseline")


def _recipe(options: dict[str, Any]) -> Recipe:
    from pydantic import ValidationError

    from barcast.model.training.recipe import Recipe

    try:
        return Recipe(**options)
    except ValidationError as error:
        problem = error.errors()[0]
        raise click.BadParameter(problem["msg"], param_hint="--" + str(problem["loc"][0]).replace("_", "-")) from error


def _report(outcome: Outcome, output: Path, rival: str) -> None:
    verdict, training = outcome.verdict, outcome.candidate.lineage["training"]
    width = max([len("stream"), *(len(each.stream) for each in verdict.streams)])
    if verdict.streams:
        click.echo(f"{'stream':{width}}  forecasts  candidate  {rival:>9}     gain")
    for each in verdict.streams:
        losses = f"{each.candidate_loss:9.5f}  {each.incumbent_loss:9.5f}"
        click.echo(f"{each.stream:{width}}  {each.forecasts:9,}  {losses}  {each.gain:7.2%}")
    for worth in verdict.inputs:
        click.echo(f"The input {worth.input} saves {worth.gain:.2%} of the loss (p = {worth.p_value:.3f}).")
    click.echo(verdict.reason)
    kept = f"step {training['best_step']:,} of {training['steps']:,}"
    advice = f"It beats its {rival}." if verdict.passed else f"It was not shown to beat its {rival}."
    click.echo(f"Wrote {output}: snapshot {outcome.candidate.id}, from {kept}. {advice}")
