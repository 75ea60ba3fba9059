import shlex

import pytest

from trt_converters._cli.arguments import make_parser
from trt_converters._cli.shapes import read_shape_options
from trt_converters._errors import BuildError

DECLARED = {
    "x": (-1, -1),
    "a/b:0": (-1, 4),
    "k=v,w": (-1,),
    "0": (-1, 2),
    "1": (-1, 2),
    "n": (),
    "size": (2,),
}
RANGE = [(1, 1), (8, 128), (32, 512)]


def read(line):
    return read_shape_options(
        make_parser().parse_args(["build", "m", "-o", "e", *shlex.split(line)]), DECLARED
    )


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--shape x=1x1,8x128,32x512", {"x": RANGE}),
        ("--shape 'x=[1, 1], [8, 128], (32, 512)'", {"x": RANGE}),
        ("--minShapes=x:1x1 --optShapes=x:8x128 --maxShapes=x:32x512", {"x": RANGE}),
        ("--trt-min-shapes x:[1,1] --trt-opt-shapes x:[8,128] --trt-max-shapes x:[32,512]", {"x": RANGE}),
        *(
            (f"--shape {text}", {"x": [(8, 128)] * 3})
            for text in ("x=8x128", "x:8X128", "x:[8,128]", "x=8,128")
        ),
        ("--optShapes=x:8x128", {"x": [(8, 128)] * 3}),
        ("--shape a/b:0=2x4", {"a/b:0": [(2, 4)] * 3}),
        ("--shapes=a/b:0:2x4,x:1x1", {"a/b:0": [(2, 4)] * 3, "x": [(1, 1)] * 3}),
        ("--shapes=\"'a/b:0':2x4\"", {"a/b:0": [(2, 4)] * 3}),
        ("--input-shapes a/b:0:[2,4] x:[1,1]", {"a/b:0": [(2, 4)] * 3, "x": [(1, 1)] * 3}),
        ("--shape k=v,w=1,2,3", {"k=v,w": [(1,), (2,), (3,)]}),
        ("--shapes 0:1x2,1:3x2", {"0": [(1, 2)] * 3, "1": [(3, 2)] * 3}),
        ("--shapes n:scalar", {"n": [()] * 3}),
        ("--shape 'a*=2x4'", {"a/b:0": [(2, 4)] * 3}),
    ],
)
def test_ways_to_write_shapes(line, expected):
    assert read(line)[0] == expected


def test_a_star_covers_the_other_dynamic_inputs():
    shapes, _ = read("--shape x=5x5 --shape '*=1x2'")
    assert (shapes["x"][0], shapes["0"][0]) == ((5, 5), (1, 2))
    assert "n" not in shapes


def test_values_of_shape_inputs():
    _, values = read("--shape-input n=-1,2,3 --shape-input size=4,5")
    assert values == {"n": [(-1,), (2,), (3,)], "size": [(4, 5)] * 3}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        *(
            (f"--shape '{text}'", "cannot read")
            for text in ("", "x", "x=", "x=8xN", "8x128", "x=[1,2", "x=1.5")
        ),
        ("--shape x=1x1,2x2", "given 2 shapes"),
        ("--shape x=1x1 --shape x=2x2", "twice"),
        ("--shape x=1x1 --optShapes x:2x2", "more than one range"),
        ("--minShapes x:1x1 --maxShapes x:2x2", "only its min and max"),
    ],
)
def test_bad_shapes(line, message):
    with pytest.raises(BuildError, match=message):
        read(line)
