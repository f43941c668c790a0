"""`divlib reproduce`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich.progress import Progress, TaskID
from typer import Argument, Option

from divlib.cli.common import Compile, Device, Profile, Records, Settings, console, duration, pairs, progress_bars
from divlib.study.papers.experiments import EXPERIMENTS, PRESETS

if TYPE_CHECKING:
    from divlib.spec import Spec
    from divlib.study.papers.selection import Selection
    from divlib.study.running.sweep import Outcome, Worker


def reproduce(
    profile: Profile,
    experiments: Annotated[
        list[str] | None, Argument(help=f"By default the profile's own. Any of: {', '.join(EXPERIMENTS | PRESETS)}.")
    ] = None,
    jobs: Annotated[int | None, Option(min=1, help="Runs at a time. By default one for each GPU, or core.")] = None,
    minutes: Annotated[float | None, Option(min=0, help="Stop after this long; the next call goes on.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List what is missing, and how long it would take.")] = False,
    fresh: Annotated[bool, Option("--fresh", help="Ignore the shipped records.")] = False,
    reevaluate: Annotated[bool, Option("--reevaluate", help="Score kept and shipped weights again.")] = False,
    records: Records = Path("runs"),
    settings: Settings = None,
    ood: Annotated[
        str | None, Option(metavar="NAME_OR_PATH", help="The images to tell from the test images: a set, or a folder.")
    ] = None,
    device: Device = None,
    compile: Compile = False,
    slurm: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="Submit to Slurm with this setting, as in partition=gpu.")
    ] = None,
) -> None:
    """Train and score the runs that the papers' tables and figures still lack."""
    from divlib.study.papers.selection import Selection
    from divlib.study.records import Store
    from divlib.study.running.sweep import devices, sweep
    from divlib.training import Speed

    say = console().print
    store = Store(profile, records.resolve(), fresh)
    selection = Selection.of(profile, pairs(settings) | ({"ood": ood} if ood else {}))
    if profile == "protocol" and not experiments:
        from divlib.study.records.expectations import why_pairs_wait

        if reason := why_pairs_wait(selection, store):
            say(reason)
            experiments = ["rates"]
    specs = selection.specs(experiments or ())
    if not specs:
        raise ValueError("these settings leave no run in these experiments")
    if reevaluate:
        todo = [spec for spec in specs if store.scorable(spec)]
        if not todo:
            raise ValueError(f"none of these runs has shipped weights, or a record and weights in {store.folder}")
    else:
        todo = store.missing(specs)

    if dry_run:
        for spec in todo:
            say(_described(spec, selection))
        slots = devices(jobs, device)
        say(f"{len(todo)} to score again" if reevaluate else _forecast(todo, slots))
    elif slurm and todo:
        from divlib.study.running.slurm import submit

        array = submit(todo, store, Speed(device=device, compile=compile), pairs(slurm), jobs, minutes, reevaluate)
        say(f"submitted {len(todo)} runs as Slurm job {array}; the logs are in {store.root / 'slurm'}")
    else:
        slots = devices(jobs, device)
        speed = Speed(compile=compile)
        with progress_bars() as bars:
            display = _Display(bars, {spec.id: _described(spec, selection) for spec in todo})
            outcome = sweep(todo, store, slots, speed, minutes=minutes, reevaluate=reevaluate, watch=display)
        counts = [f"{count} {ending}" for ending, count in Counter(outcome.endings.values()).items()]
        say(", ".join([*counts, f"{len(store.missing(specs))} missing"]))
        if outcome.errors:
            raise ValueError("; ".join(dict.fromkeys(outcome.errors.values())))


def _described(spec: "Spec", selection: "Selection") -> str:
    """With the swept values that the run reads."""
    fields = spec.fields()
    read = [name for name in selection.swept if name not in spec.unread()]
    return " ".join([str(spec), *(f"{name}={fields[name]}" for name in read)])


def _forecast(specs: list["Spec"], slots: list[str]) -> str:
    from divlib.study.running import estimate
    from divlib.training import Speed

    if not specs:
        return "0 missing"
    seconds = estimate.seconds(specs, Speed(device=slots[0])) / min(len(slots), len(specs))
    return f"{len(specs)} missing, about {duration(seconds)}"


class _Display:
    """A bar for the sweep, a bar for each worker, and a line for each run that ends."""

    def __init__(self, bars: Progress, names: dict[str, str]) -> None:
        self.bars = bars
        self.unreported = dict(names)
        self.total = bars.add_task(f"{len(names)} runs", total=len(names))
        self.tasks: dict[str, TaskID] = {}

    def __call__(self, workers: list["Worker"], outcome: "Outcome") -> None:
        running = {f"{worker.spec}: {worker.status.stage.decode()}": worker.status for worker in workers}
        for label in self.tasks.keys() - running.keys():
            self.bars.remove_task(self.tasks.pop(label))
        for label, status in running.items():
            if label not in self.tasks:
                self.tasks[label] = self.bars.add_task(label, completed=status.done)
            self.bars.update(self.tasks[label], completed=status.done, total=status.total)
        for ended in outcome.endings.keys() & self.unreported.keys():
            self.bars.console.print(f"{self.unreported.pop(ended)}: {outcome.endings[ended]}")
        self.bars.update(self.total, completed=len(outcome.endings))
