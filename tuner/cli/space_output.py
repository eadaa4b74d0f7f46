"""What `tuner space` prints."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from itertools import groupby
from typing import Any

from tuner.cli.output import Figure, config_text, plural, print_json, say, say_figures
from tuner.errors import TunerError
from tuner.mistakes import unknown
from tuner.ops.pooling.ck import CkConfig
from tuner.records import Skipped
from tuner.space import Space, Value
from tuner.space.archs import Arch
from tuner.space.sweep_counts import Count, VariantCount, count, count_product, count_sum


def names(counted: VariantCount) -> dict[str, str]:
    return {"op": counted.op, "workload": counted.workload, "variant": counted.variant}


def show_counts(counts: Sequence[VariantCount], skipped: Sequence[Skipped], arch: Arch, *, as_json: bool) -> None:
    total = count_sum(each.count for each in counts)
    if as_json:
        spaces = [
            names(each) | _space_json(each.space) | {"distinct_kernels": each.distinct_kernels} for each in counts
        ]
        print_json(asdict(total) | {"arch": arch.name, "spaces": spaces, "skipped": skipped})
        return
    # Workloads often share their spaces, so those with equal figures are printed once.
    alike: dict[tuple[str, tuple[Figure, ...]], list[str]] = {}
    for (op, workload), variants in groupby(counts, lambda each: (each.op, each.workload)):
        figures = tuple(
            row for each in variants for row in _space_figures(each.variant, each.space, each.distinct_kernels)
        )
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
    tiles, traits, kernels = ck.tiles(arch), ck.traits(), ck.kernels(arch)
    total = count_product(count(tiles), count(traits))
    if as_json:
        parts = {"tiles": _space_json(tiles) | {"distinct_kernels": kernels}, "traits": _space_json(traits)}
        print_json(asdict(total) | {"arch": arch.name, "distinct_kernels": kernels * traits.size} | parts)
        return
    say(f"CK pooling on {arch.name}, with {arch.warp_size} lanes", style="bold")
    say_figures([*_space_figures("tiles", tiles, kernels), *_space_figures("traits", traits)])
    say()
    _say_total(total)
    say(f"That is {plural(tiles.size, 'tile')} times {plural(traits.size, 'trait')}, as CK counts.")
    say(f"In Triton they come to {plural(kernels * traits.size, 'distinct kernel')}.")


def show_why(written: str, spaces: Sequence[tuple[Mapping[str, str], Space]], arch: Arch, *, as_json: bool) -> None:
    """Judge a config in each space that has exactly its parameters."""
    config = _read_config(written)
    verdicts = [(where, space.why(config)) for where, space in spaces if space.parameters.keys() == config.keys()]
    if not verdicts:
        raise TunerError(f"--why: {_mismatch(config, [space for _, space in spaces])}")
    if as_json:
        listed = [{**where, "valid": rejection is None, "rejection": rejection} for where, rejection in verdicts]
        print_json({"arch": arch.name, "config": config, "verdicts": listed})
        return
    say(f"{config_text(config)} on {arch.name}", style="bold")
    for where, rejection in verdicts:
        verdict = "valid" if rejection is None else f"rejected by {rejection.rule}: {rejection.reason}"
        say(f"{', '.join(dict.fromkeys(where.values()))}: {verdict}", indent=2)


def _space_json(space: Space) -> dict[str, Any]:
    return asdict(count(space)) | {"why_empty": None if space.size else space.why_empty()}


def _space_figures(title: str, space: Space, kernels: int | None = None) -> list[Figure]:
    counted = count(space)
    if counted.cartesian == counted.valid and kernels is None:
        return [Figure(0, title, counted.valid)]
    rows = [Figure(0, title), Figure(1, "enumerated", counted.cartesian)]
    rows += [Figure(1, f"rejected by {rule}", number) for rule, number in counted.rejected.items()]
    rows.append(Figure(1, "valid", counted.valid))
    if not counted.valid:
        rows.append(Figure(1, str(space.why_empty())))
    elif kernels is not None:
        rows.append(Figure(1, "distinct kernels", kernels))
    return rows


def _say_total(total: Count) -> None:
    say(f"{total.valid:,} valid of {plural(total.cartesian, 'config')}", style="bold")


def _read_config(written: str) -> dict[str, Value]:
    config: dict[str, Value] = {}
    for pair in written.replace(",", " ").split():
        name, _, text = pair.partition("=")
        if not name or not text:
            raise TunerError(f"--why: {pair!r} must have the form name=value, as in --why BLOCK=64,num_warps=4")
        config[name] = text
        with suppress(ValueError):
            if isinstance(value := json.loads(text.lower() if text in ("True", "False") else text), Value):
                config[name] = value
    return config


def _mismatch(config: Mapping[str, Value], spaces: Sequence[Space]) -> str:
    nearest = max((space.parameters for space in spaces), key=lambda each: len(each.keys() & config), default={})
    for name in config:
        if name not in nearest:
            return str(unknown("parameter", name, [each for space in spaces for each in space.parameters]))
    return (
        f"it has no value for {', '.join(name for name in nearest if name not in config)}; give one for each parameter"
    )
