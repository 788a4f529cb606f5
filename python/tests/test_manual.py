import re
import subprocess
from pathlib import Path

import numpy
import pandas

import baostream

MANUAL = Path(__file__).parents[2] / "docs/python.md"
README = Path(__file__).parents[2] / "README.md"
PINS = Path(__file__).parents[2] / "docs/pins.md"


def examples_in(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


def test_the_manuals_examples_run(nginx):
    Path("site").symlink_to(nginx.site)
    Path("data/train").mkdir(parents=True)
    table = pandas.DataFrame({"label": [0, 1, 1], "text": ["a", "b", "c"]})
    table.to_parquet("data/train/part-0.parquet")
    numpy.savez("data/weights.npz", bias=numpy.zeros(3), kernel=numpy.ones((300, 300)))
    Path("data/README.md").write_text("# Samples\n")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key"], check=True)

    examples = examples_in(MANUAL)
    names = {}
    for example in examples:
        exec(re.sub(r"https://\w+\.example/", nginx.url, example), names)
    assert len(examples) >= 7
    assert list(names["labels"]["label"]) == [0, 1, 1]
    assert names["readme"] == "# Samples\n"
    assert list(names["bias"]) == [0, 0, 0]
    assert Path("copy/README.md").read_text() == "# Samples\n"

    [example] = examples_in(README)
    labels = eval(example.replace("HASH", names["root"]), {"pandas": pandas, "URL": nginx.url})
    assert labels.to_dict("list") == {"label": [0, 1, 1]}


def test_the_example_of_a_pin_runs():
    Path("sales/2025").mkdir(parents=True)
    pandas.DataFrame({"price": [1, 2], "item": ["a", "b"]}).to_parquet("sales/2025/a.parquet")
    baostream.publish("sales")
    [example] = examples_in(PINS)
    names = {}
    exec(example, names)
    assert names["prices"].to_dict("list") == {"price": [1, 2]}
