"""Turns selections that leave most of the state unchanged into branches, in Inductor's C++ source.

Inductor emits the body of a vector loop as straight-line code: definitions, then stores. It has no conditional
store, so `torch.where(mask, old, new)` reads and writes every plane. Here such a body gets a second version, for
vectors in which `mask` is all true, and the C++ compiler removes the loads and arithmetic that it does not use.
"""

import re
from collections import Counter

LOOP_BODY = re.compile(r"\{\n((?: *auto tmp\d+ = .*;\n)+)((?: *tmp\d+\.store\(.*\);\n)+)(?= *\})")
DEFINITION = re.compile(r"auto (tmp\d+) = (.*);")
STORE = re.compile(r"(tmp\d+)\.store\((.*)\);")
SELECTION = re.compile(r"decltype\(tmp\d+\)::blendv\(tmp\d+, (?P<if_true>tmp\d+), (?P<mask>.*)\)")
# A branch pays for its mispredictions only if it saves this many stores.
MIN_SKIPPED_STORE_COUNT = 6

Definitions = dict[str, str]
Stores = list[tuple[str, str]]


def insert_branches(source: str) -> str:
    """Return C++ that computes what `source` does, and skips stores that would write back what was loaded."""
    return LOOP_BODY.sub(branch_loop_body, source)


def branch_loop_body(body: re.Match[str]) -> str:
    definitions, stores = dict(DEFINITION.findall(body[1])), STORE.findall(body[2])
    selections = {name: match for name, code in definitions.items() if (match := SELECTION.fullmatch(code))}
    masks = {
        address: selections[name]["mask"]
        for name, address in stores
        if name in selections and is_load(definitions.get(selections[name]["if_true"], ""), address)
    }
    mask, skipped_count = (Counter(masks.values()).most_common(1) or [("", 0)])[0]
    if skipped_count < MIN_SKIPPED_STORE_COUNT:
        return body[0]
    shared = find_dependencies(mask, definitions)
    remaining = {name: code for name, code in definitions.items() if name not in shared}
    resolved = {name: match["if_true"] for name, match in selections.items() if match["mask"] == mask}
    changing_stores = [(name, address) for name, address in stores if masks.get(address) != mask]
    return (
        f"{{\n{format_code(shared, [])}"
        f"if ({mask}.all_masked()) {{\n{format_code(remaining | resolved, changing_stores)}}}\n"
        f"else {{\n{format_code(remaining, stores)}}}\n"
    )


def is_load(code: str, address: str) -> bool:
    return code.startswith(f"at::vec::Vectorized<float>::loadu({address},")


def find_dependencies(code: str, definitions: Definitions) -> Definitions:
    """Return the `definitions` that `code` uses, directly or not, in their order."""
    names = set(re.findall(r"tmp\d+", code))
    for name in reversed(definitions):
        if name in names:
            names.update(re.findall(r"tmp\d+", definitions[name]))
    return {name: code for name, code in definitions.items() if name in names}


def format_code(definitions: Definitions, stores: Stores) -> str:
    lines = [f"auto {name} = {code};\n" for name, code in definitions.items()]
    return "".join(lines + [f"{name}.store({address});\n" for name, address in stores])
