import re
import subprocess
from pathlib import Path

import numpy
import pandas

MANUAL = Path(__file__).parents[2] / "docs/python.md"
README = Path(__file__).parents[2] / "README.md"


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
    assert list(names["bias"]) == [0, 0, 0]
    assert Path("copy/README.md").read_text() == "# Samples\n"

    [example] = examples_in(README)
    labels = eval(example.replace("HASH", names["root"]), {"pandas": pandas, "URL": nginx.url})
    assert labels.to_dict("list") == {"label": [0, 1, 1]}
