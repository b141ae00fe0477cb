"""The commands. Each turns options into settings, imports its job only then, and shows what came of it."""

from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter, Signature
from typing import Annotated

import typer
from typer.models import ArgumentInfo, OptionInfo

from daskdeconv.cli.display import print_json, print_summary, reporting
from daskdeconv.cli.help import METHOD, OUTPUT, REQUIRED, Command, Commands
from daskdeconv.cli.options import options_of, parse_flags
from daskdeconv.engine.settings import RunSettings
from daskdeconv.errors import InputError
from daskdeconv.io.settings import IngestSettings
from daskdeconv.jobs import Input, Job, all_jobs
from daskdeconv.paths import public_name
from daskdeconv.version import __version__


def _argument(name: str, description: str) -> ArgumentInfo:
    return typer.Argument(metavar=name, help=description)


def _path(flag: str, description: str, heading: str = METHOD) -> OptionInfo:
    return typer.Option(flag, metavar="PATH", help=description, rich_help_panel=heading)


def _switch(flag: str, description: str) -> OptionInfo:
    return typer.Option(flag, help=description, rich_help_panel=OUTPUT)


Json = Annotated[bool, _switch("--json", "Print the summary as JSON.")]
Quiet = Annotated[bool, _switch("--quiet", "Print nothing but warnings and errors.")]
Overwrite = Annotated[bool, _switch("--overwrite", "Replace the file if it exists.")]
DryRun = Annotated[bool, _switch("--dry-run", "Show what would be done, and write nothing.")]
StoredResult = Annotated[str, _argument("RESULT", "A finished result, or a folder of them.")]


def _show(title: str, content: Mapping[str, object], as_json: bool, quiet: bool) -> None:
    summary, notes = content.get("summary", {}), content.get("notes", ())
    assert isinstance(summary, Mapping)
    assert isinstance(notes, Sequence)
    if as_json:
        print_json(content)
    elif not quiet:
        print_summary(title, summary, notes)


def _show_summary(
    title: str, summary: Mapping[str, object], as_json: bool, quiet: bool, **more: object
) -> None:
    figures = {label: value for label, value in summary.items() if label != "notes"}
    _show(title, {**more, "summary": figures, "notes": summary.get("notes", [])}, as_json, quiet)


def _run_job(job: Job, out: str | None, as_json: bool, dry_run: bool = False, **options: object) -> None:
    inputs = [options.pop(each.name) for each in job.inputs]
    settings = parse_flags(job.settings, options)
    if dry_run:
        with reporting(settings.quiet):
            plan = job.load().plan(*inputs, settings)
        _show_summary("Dry run: nothing was written", plan, as_json, settings.quiet, dry_run=True)
        return
    if not out:
        raise InputError("--out is missing: say where to write the result, as in --out result.zarr")
    with reporting(settings.quiet):
        result = job.load().run(*inputs, settings, out=out)
    name = public_name(out)
    content = {"out": name, "reused": result.reused, **result.attrs}
    _show(f"{name} is up to date" if result.reused else f"Wrote {name}", content, as_json, settings.quiet)


def _input_parameter(source: Input) -> Parameter:
    info = _path(source.flag, source.help) if source.flag else _argument(source.name.upper(), source.help)
    kind = str if source.most == 1 else list[str]
    if source.required:
        return Parameter(source.name, Parameter.KEYWORD_ONLY, annotation=Annotated[kind, info])
    return Parameter(
        source.name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, info]
    )


def _job_command(job: Job) -> Callable[..., None]:
    def command(**arguments: object) -> None:
        _run_job(job, **arguments)  # type: ignore[arg-type]

    # A dry run needs no --out, so it is this command that asks for it.
    out = Annotated[str | None, _path("--out", job.out_help, REQUIRED)]
    switches = {"out": (out, None), "dry_run": (DryRun, False), "as_json": (Json, False)}
    parameters = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        for name, (annotation, default) in switches.items()
        if name != "dry_run" or job.has_dry_run
    ]
    command.__signature__ = Signature([*map(_input_parameter, job.inputs), *parameters])  # type: ignore[attr-defined]
    command.__name__, command.__doc__ = job.command, job.summary
    return options_of(job.settings, job.unused_options)(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"daskdeconv {__version__}")
        raise typer.Exit


def daskdeconv(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, is_eager=True)] = False,
) -> None:
    """Deconvolution of spatial spots, tumours and bulk samples, fast and in bounded memory."""


def demo(
    out: Annotated[
        str, typer.Option(metavar="DIR", help="The folder to write. Default: daskdeconv-demo.")
    ] = "daskdeconv-demo",
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Run on simulated data, and show the error against the known truth."""
    from daskdeconv.demo import run

    with reporting(quiet):
        summary = run(out)
    _show_summary(f"Wrote {public_name(out)}", summary, as_json, quiet, out=public_name(out))


@options_of(IngestSettings)
def ingest(
    source: Annotated[str, _argument("SOURCE", "Counts in any supported layout.")],
    out: Annotated[str, _path("--out", "The Zarr store to write: a path or URL.")],
    as_json: Json = False,
    quiet: Quiet = False,
    **options: object,
) -> None:
    """Convert counts to chunked Zarr."""
    settings = parse_flags(IngestSettings, options)
    from daskdeconv.io.ingest import run

    with reporting(quiet):
        summary = run(source, settings, out=out)
    _show_summary(f"Wrote {public_name(out)}", summary, as_json, quiet, out=public_name(out))


@options_of(RunSettings, without=("update",))
def batch(
    config: Annotated[str, _argument("CONFIG", "A TOML file of jobs.")],
    dry_run: DryRun = False,
    as_json: Json = False,
    **options: object,
) -> None:
    """Bring many results up to date. Exits with status 1 if any job fails."""
    from daskdeconv.batch.config import read_batch
    from daskdeconv.batch.runner import run_batch, tally

    plan = read_batch(config, options)
    with reporting(plan.run.quiet):
        outcomes = run_batch(plan, dry_run=dry_run or plan.run.check)
    counts = tally(outcomes)
    content = {"summary": counts, "jobs": [outcome._asdict() for outcome in outcomes]}
    _show(f"Batch {public_name(config)}", content, as_json, plan.run.quiet)
    if counts["failed"] or (plan.run.check and counts["due"]):
        raise typer.Exit(1)


def report(
    result: StoredResult,
    out: Annotated[str, _path("--out", "The HTML file to write, or a PDF for just the figures.")],
    overwrite: Overwrite = False,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Write a result as one self-contained HTML page."""
    from daskdeconv.report.page import write_report

    with reporting(quiet):
        write_report(result, out, overwrite=overwrite)
    _show(f"Wrote {public_name(out)}", {"out": public_name(out)}, as_json, quiet)


def export(
    result: StoredResult,
    out: Annotated[
        str, _path("--out", "The file to write: .csv, .tsv (or with .gz), .parquet, .h5ad, .rds.")
    ],
    variable: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="For a table: only this variable, such as cell_fraction, or a tumour's ranked changes.",
        ),
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Write a result as CSV, Parquet, h5ad or an R data frame."""
    from daskdeconv.export import files

    with reporting(quiet):
        files.export(result, out, overwrite=overwrite, variable=variable)
    _show(f"Wrote {public_name(out)}", {"out": public_name(out)}, as_json, quiet)


def application(arguments: Sequence[str]) -> typer.Typer:
    """The commands that these arguments need. Declaring all would slow the start of each job."""
    app = typer.Typer(
        cls=Commands,
        callback=daskdeconv,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    # The jobs that give shares are listed first, and those that prepare a reference last.
    jobs = sorted(all_jobs(), key=lambda job: (job.rows not in ("spot", "sample"), not job.sections))
    named = [_job_command(job) for job in jobs if job.command in arguments[:1]]
    for command in named or [demo, *map(_job_command, jobs), ingest, batch, report, export]:
        app.command(cls=Command)(command)
    return app
