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
    from tuner.analysis.ranking import GROUP
    from tuner.cli.output import print_json, say, tell
    from tuner.cli.ranked import Row, no_winner_text, ranked_rows, say_ranked
    from tuner.cli.selection import load_selected

    frame = load_selected(folder, op=op, gpu=gpu, workload=workload)
    rows = ranked_rows(frame, top)
    by_group: dict[tuple[object, ...], list[Row]] = {}
    for row in rows:
        by_group.setdefault(tuple(row[name] for name in GROUP), []).append(row)
    for number, (group, trials) in enumerate(frame[[*GROUP, "status", "stale"]].groupby(GROUP, sort=False)):
        title = "{} {} on {}".format(*group)
        if not as_json:
            if number:
                say()
            say(title, style="bold")
        if group not in by_group:
            statuses = trials["status"].mask(trials["stale"], "stale").value_counts()
            text = no_winner_text({str(status): n for status, n in statuses.items()})
            if as_json:
                tell(f"{title}: {text}")
            else:
                say(text, indent=2)
        elif not as_json:
            say_ranked(by_group[group], indent=2)
    if as_json:
        print_json(rows)
