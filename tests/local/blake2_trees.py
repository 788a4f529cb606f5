"""Prints the BLAKE2 tree hash of each file, built from the root down with hashlib."""

import hashlib
import sys
from pathlib import Path

algo, keyed = sys.argv[1:3]
fanout, leaf, max_depth, inner, length = map(int, sys.argv[3:8])
shared = {"fanout": fanout, "depth": max_depth, "leaf_size": leaf, "inner_size": inner}
if keyed == "true":
    shared.update(key=b"secret", salt=b"salt", person=b"me")


def tree_hash(data):
    widths = [max(1, -(-len(data) // leaf))]
    while fanout != 0 and widths[-1] > fanout and len(widths) + 1 < max_depth:
        widths.append(-(-widths[-1] // fanout))
    widths.append(1)

    def node(depth, offset):
        is_root = depth == len(widths) - 1
        if depth == 0:
            content = data[offset * leaf : (offset + 1) * leaf]
        else:
            children = range(widths[depth - 1])
            if not is_root:
                children = children[offset * fanout : (offset + 1) * fanout]
            content = b"".join(node(depth - 1, child) for child in children)
        return getattr(hashlib, algo)(
            content,
            digest_size=length if is_root else inner,
            node_depth=depth,
            node_offset=offset,
            last_node=offset == widths[depth] - 1,
            **shared,
        ).digest()

    return node(len(widths) - 1, 0).hex()


for name in sys.argv[8:]:
    print(f"{tree_hash(Path(name).read_bytes())}  {name}")
