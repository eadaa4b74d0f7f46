"""What `tuner space` prints."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from itertools import groupby

from tuner.cli.output import Figure, config_text, plural, print_json, say, say_figures
from tuner.errors import TunerError
from tuner.mistakes import unknown
from tuner.ops.pooling.ck import CkConfig
from tuner.records import Skipped
from tuner.space import Space, Value
from tuner.space.archs import Arch
from tuner.space.sweep_counts import Count, SpaceCount, VariantCount, count, count_product, count_sum


def show_counts(counts: Sequence[VariantCount], skipped: Sequence[Skipped], arch: Arch, *, as_json: bool) -> None:
    total = count_sum(each.count for each in counts)
    if as_json:
        spaces = [
            {"op": each.op, "workload": each.workload, "variant": each.variant} | asdict(each.count) for each in counts
        ]
        print_json(asdict(total) | {"arch": arch.name, "spaces": spaces, "skipped": skipped})
        return
    # Workloads often share their spaces, so those with equal figures are printed once.
    alike: dict[tuple[str, tuple[Figure, ...]], list[str]] = {}
    for (op, workload), variants in groupby(counts, lambda each: (each.op, each.workload)):
        figures = tuple(row for each in variants for row in _space_figures(each.variant, each.count))
        alike.setdefault((op, figures), []).append(workload)
    for (op, figures), workloads in alike.items():
        each = "each of " if len(workloads) > 1 else ""
        say(
            f"{op} on {arch.name}" + ("" if workloads == ["default"] else f": {each}{', '.join(workloads)}"),
            style="bold",
        )
        say_figures(figures)
        say()
    for op, of_op in groupby(skipped, lambda each: each.op):
        say(f"{op} on {arch.name}: skipped workloads", style="bold")
        for one in of_op:
            say(f"{one.workload}, by {one.rule}", indent=2)
            say(one.reason, indent=4, style="dim")
        say()
    _say_total(total)


def show_ck(ck: CkConfig, arch: Arch, *, as_json: bool) -> None:
    kernels = ck.kernels(arch)
    tiles, traits = count(ck.tiles(arch), kernels), count(ck.traits())
    total = count_product(tiles, traits)
    if as_json:
        parts = {"tiles": tiles, "traits": traits}
        print_json(asdict(total) | {"arch": arch.name, "distinct_kernels": kernels * traits.valid} | parts)
        return
    say(f"CK pooling on {arch.name}, with {arch.warp_size} lanes", style="bold")
    say_figures([*_space_figures("tiles", tiles), *_space_figures("traits", traits)])
    say()
    _say_total(total)
    say(f"That is {plural(tiles.valid, 'tile')} times {plural(traits.valid, 'trait')}, as CK counts.")
    say(f"In Triton they come to {plural(kernels * traits.valid, 'distinct kernel')}.")


def show_why(written: str, spaces: Sequence[tuple[Mapping[str, str], Space]], arch: Arch, *, as_json: bool) -> None:
    """Judge a config in each space that has exactly its parameters. A string that a space lists stays a string."""
    config = _read_config(written, [space for _, space in spaces])
    verdicts = [(where, space.why(config)) for where, space in spaces if space.parameters.keys() == config.keys()]
    if not verdicts:
        raise TunerError(f"--why: {_mismatch(config, [space for _, space in spaces])}")
    if as_json:
        judged = [{**where, "valid": rejection is None, "rejection": rejection} for where, rejection in verdicts]
        print_json({"arch": arch.name, "config": config, "verdicts": judged})
        return
    say(f"{config_text(config)} on {arch.name}", style="bold")
    for where, rejection in verdicts:
        verdict = "valid" if rejection is None else f"rejected by {rejection.rule}: {rejection.reason}"
        say(f"{', '.join(dict.fromkeys(where.values()))}: {verdict}", indent=2)


def _space_figures(title: str, counted: SpaceCount) -> list[Figure]:
    if counted.cartesian == counted.valid and counted.distinct_kernels is None:
        return [Figure(0, title, counted.valid)]
    rows = [Figure(0, title), Figure(1, "enumerated", counted.cartesian)]
    rows += [Figure(1, f"rejected by {rule}", number) for rule, number in counted.rejected.items()]
    rows.append(Figure(1, "valid", counted.valid))
    if counted.why_empty:
        rows.append(Figure(1, counted.why_empty))
    elif counted.distinct_kernels is not None:
        rows.append(Figure(1, "distinct kernels", counted.distinct_kernels))
    return rows


def _say_total(total: Count) -> None:
    say(f"{total.valid:,} valid of {plural(total.cartesian, 'config')}", style="bold")


def _read_config(written: str, spaces: Sequence[Space]) -> dict[str, Value]:
    config: dict[str, Value] = {}
    for pair in re.sub(r"\s*=\s*", "=", written).replace(",", " ").split():
        name, _, text = pair.partition("=")
        is_listed = any(text in space.parameters.get(name, ()) for space in spaces)
        if not name or not text or ("=" in text and not is_listed):
            raise TunerError(f"--why: {pair!r} must have the form name=value, as in --why BLOCK=64,num_warps=4")
        if name in config:
            raise TunerError(f"--why: {name} is given twice; keep one")
        config[name] = text if is_listed else _read_value(text)
    return config


def _read_value(text: str) -> Value:
    """As `tuner rank` or a rule's reason prints it: a string may be in quotes, and a flag in either case."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return text.strip("'\"")


def _mismatch(config: Mapping[str, Value], spaces: Sequence[Space]) -> str:
    nearest = max((space.parameters for space in spaces), key=lambda each: len(each.keys() & config), default={})
    for name in config:
        if name not in nearest:
            return str(unknown("parameter", name, [each for space in spaces for each in space.parameters]))
    return (
        f"it has no value for {', '.join(name for name in nearest if name not in config)}; give one for each parameter"
    )
