"""Asking one question of several data sets, each in a run of its own."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from nas_altcalc.errors import InputError
from nas_altcalc.files import PathLike
from nas_altcalc.files.outputs import check_output
from nas_altcalc.routing.registry import TASK_PREFIX
from nas_altcalc.runs import Run
from nas_altcalc.runs.folder import RECORD
from nas_altcalc.tasks import open_task
from nas_altcalc.verdict.cost import Cost
from nas_altcalc.verdict.judge import across
from nas_altcalc.verdict.result import Verdict


def folder_names(data: Sequence[PathLike], searched: Run | None = None) -> list[str]:
    """Opens each, so that a mistake in the last is found before the first is trained."""
    digests = {searched.record["data"]["digest"]: str(searched.path)} if searched else {}
    for source in data:
        if (digest := open_task(source).digest) in digests:
            raise InputError(f"{source} holds the same data as {digests[digest]}, which would count twice.")
        digests[digest] = str(source)
    names = [Path(source).stem.removeprefix(TASK_PREFIX) for source in data]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"Two data sets are called `{repeated[0]}`. Rename one, so that the verdict can tell them apart."
        )
    return names


def on_each(
    ask: Callable[..., Verdict | Cost],
    data: Sequence[PathLike],
    folder: Path,
    dry_run: bool,
    force: bool,
    progress: Callable[[str], None] | None,
    first: Sequence[Verdict | Cost] = (),
) -> Verdict | Cost:
    """`ask` takes a run's folder, `data` and `dry_run`. `first` are answers that are known already."""
    if (folder / RECORD).exists():
        raise InputError(f"{folder} is a run on one data set. For several, choose another folder with --out.")
    named = dict(zip(folder_names(data), data, strict=True))
    costs = [ask(folder / name, data=source, dry_run=True) for name, source in named.items()]  # refuses what cannot run
    total = Cost.of_all([cost for cost in (*first, *costs) if isinstance(cost, Cost)])
    if dry_run:
        return total
    say, answers = progress or (lambda text: None), list(first)
    if len(named) > 1:
        say(f"On all {len(named)} data sets. {total.sentence}")
    for name, source in named.items():
        say(f"On {name}:")
        answers.append(ask(folder / name, data=source, dry_run=False))
    verdict = across([answer for answer in answers if isinstance(answer, Verdict)])
    return written(verdict, "data-sets", folder / "paper", [folder], force)


def written(verdict: Verdict, name: str, folder: Path, sources: Sequence[Path], force: bool) -> Verdict:
    """With its table and its figure in `folder`."""
    from nas_altcalc.views.paper.contents import PaperContents  # these import Matplotlib
    from nas_altcalc.views.paper.files import write_contents

    check = partial(check_output, command="compare", sources=[str(source.resolve()) for source in sources], force=force)
    write_contents(PaperContents.of_verdict(name, verdict), folder, check)
    return verdict
