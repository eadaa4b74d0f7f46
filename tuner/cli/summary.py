"""What `tuner sweep` ends with: each job's funnel, and each workload's winner."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner.analysis.rows import Row
from tuner.cli.output import Figure, plural, print_json, say, say_figures
from tuner.cli.ranked import no_winner_text, ranked_rows, say_ranked
from tuner.cli.tally import Tally, WorkloadTally
from tuner.store import to_frame

if TYPE_CHECKING:
    from tuner.analysis.comparison import Comparison

_TIES_SHOWN = 3
_REASON_CHARACTERS = 200


def show_summary(tallies: Sequence[Tally], *, out: Path, elapsed_s: float, interrupted: bool, as_json: bool) -> None:
    jobs = [_job(tally) for tally in tallies]
    measured, reused = (sum(job["funnel"][key] for job in jobs) for key in ("measured", "reused"))
    comparison = _comparison(tallies)
    if as_json:
        whole = {"out": str(out), "elapsed_s": elapsed_s, "interrupted": interrupted}
        compared = {"comparison": comparison and comparison.to_rows()}
        print_json(whole | {"measured": measured, "reused": reused, "jobs": jobs} | compared)
        return
    for job in jobs:
        _say_job(job, interrupted=interrupted)
    if comparison:
        from tuner.cli.compare_output import show_comparison

        show_comparison(comparison, details=False, as_json=False)
        say()
    say(f"{plural(measured, 'trial')} measured now and {reused:,} reused, in {elapsed_s:.1f} s; stored in {out}")
    if any(job["gpu"] == "cpu" for job in jobs):
        say("No GPU was used: any time above is the CPU's, and says nothing about a GPU.", style="yellow")
    if interrupted:
        say("Interrupted: these are the best so far. The same command carries on from here.", style="yellow")


def _comparison(tallies: Sequence[Tally]) -> Comparison | None:
    """Of the GPU models, where several have a winner."""
    trials = [trial for tally in tallies for trial in tally.trials()]
    if len({trial.gpu for trial in trials if trial.status == "ok"}) < 2:
        return None
    from tuner.analysis.comparison import compare

    return compare(to_frame(trials))


def _job(tally: Tally) -> dict[str, Any]:
    funnels = [funnel for workload in tally.workloads.values() for funnel in workload.funnels.values()]
    funnel = tally.funnel()
    firsts = [row for row in ranked_rows(to_frame(tally.trials()), _TIES_SHOWN) if row["rank"] == 1]
    skipped = {each.workload for each in tally.skipped}
    return {
        "op": tally.op,
        "gpu": funnels[0].gpu if funnels else None,
        "arch": next((each.arch for each in funnels if each.arch != "cpu"), None),
        "funnel": funnel,
        "reasons": {status: dict(tally.commonest_reasons(status)) for status in funnel["failed"]},
        "workloads": [
            _workload(name, tally.workloads.get(name), firsts) for name in tally.planned if name not in skipped
        ],
        "skipped": tally.skipped,
    }


def _workload(name: str, tally: WorkloadTally | None, firsts: Sequence[Row]) -> dict[str, Any]:
    return {
        "workload": name,
        "valid": None if tally is None else tally.valid,
        "statuses": dict(Counter(trial.status for trial in tally.trials.values()).most_common()) if tally else {},
        "winners": [row for row in firsts if row["workload"] == name],
    }


def _say_job(job: dict[str, Any], *, interrupted: bool) -> None:
    if job["gpu"] is None:
        say(job["op"], style="bold")
    else:
        where = "with no GPU" if job["gpu"] == "cpu" else f"on {job['gpu']}"
        say(f"{job['op']} {where}" + (f" ({job['arch']})" if job["arch"] else ""), style="bold")
        say_figures(_funnel_figures(job))
        say()
    for workload in job["workloads"]:
        say(workload["workload"], indent=2, style="bold")
        if workload["winners"]:
            say_ranked(workload["winners"], indent=4)
        elif workload["valid"] is None:
            say("no winner: " + ("not started" if interrupted else "no variant applies"), indent=4, style="yellow")
        elif workload["valid"] == 0:
            say("no winner: the rules reject every config; `tuner space` says why", indent=4, style="yellow")
        else:
            say(no_winner_text(workload["statuses"]), indent=4, style="yellow")
    if job["skipped"]:
        say(f"{plural(len(job['skipped']), 'workload')} skipped; `tuner space` says why", indent=2, style="bold")
        rules = Counter(each.rule for each in job["skipped"])
        say_figures([Figure(1, f"by {rule}", number) for rule, number in rules.items()])
    say()


def _funnel_figures(job: dict[str, Any]) -> list[Figure]:
    funnel = job["funnel"]
    rows = [Figure(0, "enumerated", funnel["enumerated"])]
    rows += [Figure(1, f"rejected by {rule}", number) for rule, number in funnel["rejected"].items()]
    rows.append(Figure(0, "valid", funnel["valid"]))
    unmeasured = {"left_out": "left out by --winners", "not_tried": "not tried", "abandoned": "abandoned"}
    rows += [Figure(1, label, funnel[key]) for key, label in unmeasured.items() if funnel[key]]
    rows.append(Figure(1, "duplicates", funnel["duplicates"]))
    rows.append(Figure(1, "failed", sum(funnel["failed"].values())))
    for status, number in funnel["failed"].items():
        rows.append(Figure(2, status, number))
        rows += [Figure(3, f"{n:,} like: {_brief(reason)}") for reason, n in job["reasons"][status].items() if reason]
    if funnel["compiled"]:
        rows.append(Figure(1, "compiled, with no GPU to time them", funnel["compiled"]))
        rows.append(Figure(2, "checked in the interpreter", funnel["interpreted"]))
    rows.append(Figure(1, "verified and timed" + (" on the CPU" if job["gpu"] == "cpu" else ""), funnel["timed"]))
    return rows


def _brief(reason: str) -> str:
    """A compiler's message can fill a screen; the store and the JSON have all of it."""
    return reason if len(reason) <= _REASON_CHARACTERS else reason[:_REASON_CHARACTERS] + " ..."
