"""`tuner rank`: the best configs for each workload."""

from typing import Annotated

import typer

from tuner.cli.options import Folder, GpuFilter, Json, OpFilter, WorkloadFilter


def rank(
    folder: Folder,
    top: Annotated[int, typer.Option(metavar="K", min=1, help="How many to show for each workload and gpu.")] = 5,
    op: OpFilter = None,
    gpu: GpuFilter = None,
    workload: WorkloadFilter = None,
    as_json: Json = False,
) -> None:
    """Show the best configs for each workload and gpu."""
    from tuner.analysis.rows import rows_by
    from tuner.analysis.trials import status_counts
    from tuner.cli.output import print_json, say, tell
    from tuner.cli.ranked import no_winner_text, ranked_rows, say_ranked
    from tuner.cli.selection import select_trials
    from tuner.store import load
    from tuner.store.groups import GROUP, positions_by

    frame = select_trials(load(folder), [folder], op=op, gpu=gpu, workload=workload)
    rows = ranked_rows(frame, top)
    ranked, groups = rows_by(rows, GROUP), positions_by(frame, GROUP)
    titles = {key: "{} {} on {}".format(*key) for key in groups}
    statuses = frame[["status", "stale"]]
    no_winner = {key: no_winner_text(status_counts(statuses.take(groups[key]))) for key in groups if key not in ranked}
    if as_json:
        for key, text in no_winner.items():
            tell(f"{titles[key]}: {text}")
        print_json(rows)
        return
    for number, (key, title) in enumerate(titles.items()):
        if number:
            say()
        say(title, style="bold")
        if key in ranked:
            say_ranked(ranked[key], indent=2)
        else:
            say(no_winner[key], indent=2)
