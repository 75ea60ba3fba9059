import shlex

import pytest

from trt_converters._cli.arguments import make_parser
from trt_converters._cli.shapes import read_profiles, read_shape_options
from trt_converters._engine.profiles import Input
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


@pytest.mark.parametrize("line", ["--input-shapes x:[2,4] m", "--input-shapes 0:[1,2] x:[2,4] m"])
def test_polygraphys_shapes_leave_the_model(line):
    arguments = make_parser().parse_args(["build", *line.split(), "-o", "e"])
    assert (str(arguments.model), arguments.shape[-1]) == ("m", "x:[2,4]")


DECODER = {
    "ids": Input((-1, -1), ("batch", "new")),
    "mask": Input((-1, -1), ("batch", "past + new")),
    "key": Input((-1, 3, -1, 8), ("batch", "", "past", "")),
    "other": Input((-1,), ("",)),
}


def profiles(line):
    arguments = make_parser().parse_args(["build", "m", "-o", "e", *shlex.split(line)])
    return [x.shapes for x in read_profiles(arguments, DECODER, complete=True)]


def test_dims_and_profiles():
    prompt, step = profiles(
        "--dim batch=1,1,4 --dim new=1 --shape other=5 --profile prompt --dim new=1,64,256,past=0 "
        "--profile step --dim past=1,128,1024 --shape other=7"
    )
    assert prompt["mask"] == prompt["ids"] == ((1, 1), (1, 64), (4, 256))
    assert prompt["key"] == ((1, 3, 0, 8), (1, 3, 0, 8), (4, 3, 0, 8))
    assert step["mask"] == ((1, 2), (1, 129), (4, 1025))
    assert (prompt["other"].opt, step["other"].opt) == ((5,), (7,))


def test_a_shape_overrides_dims_and_a_star_does_not():
    (shapes,) = profiles("--dim batch=2,new=3,past=4 --shape mask=2x9 --shape '*=6'")
    assert [shapes[name].max for name in DECODER] == [(2, 3), (2, 9), (2, 3, 4, 8), (6,)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--dim batch=1", r'(?s)"ids" has.*: --dim new=MIN,OPT,MAX --dim past=MIN,OPT,MAX,.*--shape other='),
        ("--dim bacth=1", 'no dynamic axis named "bacth".*Did you mean "batch"'),
        ("--dim batch=1,2", "one length or"),
        ("--dim batch=3,2,1", "min <= opt <= max"),
        ("--dim batch=1x2", "cannot read"),
        ("--dim batch=1 --dim batch=2", "twice"),
        ("--dim batch=2,new=3,past=4 --shape ids=5x3,other=1", 'share the axis "batch"'),
        ("--shape other=1 --dim batch=1,new=1 --profile a --dim past=1 --profile b", "In profile b: "),
    ],
)
def test_bad_dims(line, message):
    with pytest.raises(BuildError, match=message):
        profiles(line)
