import itertools
import math
import pickle
import random

import numpy as np
import pytest

from tuner import Layout, TunerError


def test_construction_is_canonical():
    assert Layout((2, 3, 4)).stride == (12, 4, 1)
    assert Layout.column_major((2, 3, 4)).stride == (1, 2, 6)
    assert Layout.row_major((2, 1, 4)).stride == (4, 0, 1)
    assert Layout([(2, (1, 3)), 4], [(12, (7, 4)), 1]) == Layout((6, 4))
    assert Layout((0, 3), (1, 5)) == Layout((0, 3))
    assert Layout(()).offsets() == 0


def test_a_layout_is_a_value():
    layout = Layout.column_major((3, 4)).reshape((12,))
    assert {layout, pickle.loads(pickle.dumps(layout)), Layout(layout.shape, layout.stride)} == {layout}
    assert repr(layout) == "Layout(((3, 4),), ((1, 3),))"
    with pytest.raises(AttributeError):
        layout.shape = (12,)


@pytest.mark.parametrize(
    ("layout", "shape", "stride"),
    [
        (Layout((2, 3, 4)).permute((2, 0, 1)), (4, 2, 3), (1, 12, 4)),
        (Layout((3, 1)).broadcast((2, 3, 5)), (2, 3, 5), (0, 1, 0)),
        (Layout((3, 2, 4), (4, 12, 1)).reshape((6, 4)), ((3, 2), 4), ((4, 12), 1)),
        (Layout.column_major((4, 6)).reshape((4, 2, 3)), (4, 2, 3), (1, 12, 4)),
        (Layout((2, 3)).reshape((3, -1)), (3, 2), (2, 1)),
        (Layout((2, 4, 4)).reshape((4, 4, 2)), (4, 4, 2), (8, 2, 1)),
    ],
)
def test_known_results(layout, shape, stride):
    assert (layout.shape, layout.stride) == (shape, stride)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Layout.column_major((2, 3)).reshape((3, 2)), "no layout is .* copy the tensor"),
        (lambda: Layout((2, 3)).reshape((4, 2)), "must multiply to 6"),
        (lambda: Layout((2, 3)).reshape((-1, -1, 6)), "must multiply to 6"),
        (lambda: Layout((3,)).broadcast((3, 4)), "from the right"),
        (lambda: Layout((3, 1)).broadcast((3, 4, 5)), "from the right"),
        (lambda: Layout((1, 3)).broadcast((3,)), "cannot broadcast"),
        (lambda: Layout((2, 3)).permute((0, 0)), "each of the 2 axes"),
        (lambda: Layout((2, 3)).permute((-3, 0)), "each of the 2 axes"),
        (lambda: Layout((2, 3), (1,)), "one stride for each size"),
        (lambda: Layout((2, -3)), "below 0"),
        (lambda: Layout((2, 1.5)), "whole numbers"),
        (lambda: Layout(4), "tuple of sizes"),
    ],
)
def test_a_mistake_is_refused_with_its_fix(make, message):
    with pytest.raises(TunerError, match=message):
        make()


def factorised(number, rng):
    sizes = []
    for _ in range(rng.randint(0, 3)):
        sizes.append(rng.choice([each for each in range(1, number + 1) if number % each == 0]))
        number //= sizes[-1]
    return (*sizes, number)


def is_an_axis(offsets):
    """By trying every way to nest it."""
    length = len(offsets)
    return length == 1 or any(
        (offsets.reshape(-1, inner) == offsets[::inner, None] + offsets[1] * np.arange(inner)).all()
        and is_an_axis(offsets[::inner])
        for inner in range(2, length + 1)
        if length % inner == 0
    )


def has_a_layout(array):
    edges = [np.moveaxis(array, axis, 0).reshape(size, -1)[:, 0] for axis, size in enumerate(array.shape)]
    return all(map(is_an_axis, edges)) and (sum(np.ix_(*edges)) == array).all()


@pytest.mark.parametrize("seed", range(4))
def test_chains_of_operations_agree_with_numpy_and_refuse_only_what_has_no_layout(seed):
    rng, refused, nested = random.Random(seed), 0, 0
    for _ in range(250):
        shape = [rng.choice([1, 2, 3, 4, 6]) for _ in range(rng.randint(1, 3))]
        stride = rng.choice([Layout(shape).stride, [rng.randint(-3, 12) for _ in shape]])
        layout = Layout(shape, stride)
        array = np.array([np.dot(index, stride) for index in itertools.product(*map(range, shape))]).reshape(shape)
        for _ in range(5):
            step = rng.choice(["permute", "broadcast", "reshape", "reshape"])
            if step == "permute":
                axes = tuple(axis - rng.choice([0, array.ndim]) for axis in rng.sample(range(array.ndim), array.ndim))
                layout, array = layout.permute(axes), array.transpose(axes)
            elif step == "broadcast" and array.size < 300:
                target = (*[2] * rng.randint(0, 1), *(rng.randint(1, 3) if n == 1 else n for n in array.shape))
                layout, array = layout.broadcast(target), np.broadcast_to(array, target)
            elif has_a_layout(array.reshape(target := factorised(array.size, rng))):
                layout, array = layout.reshape(target), array.reshape(target)
            else:
                refused += 1
                with pytest.raises(TunerError, match="no layout"):
                    layout.reshape(target)
            np.testing.assert_array_equal(layout.offsets(), array, strict=True)
            assert (layout.rank, layout.size) == (array.ndim, math.prod(layout.sizes))
            nested += len(layout.parts) > layout.rank
    assert refused > 20 and nested > 100


def test_no_operation_but_offsets_visits_the_elements():
    huge = Layout.column_major((2**40, 2**30)).reshape((2**70,)).broadcast((3, 2**70))
    assert huge.stride == (0, (1, 2**40))
    assert Layout((2**40, 0)).reshape((0, 5)).offsets().shape == (0, 5)
