"""A pass as users write it, such as `eliminate_contiguous(op_name=contiguous)`, turned into C++."""

import json
import re
from dataclasses import dataclass

from mgx_bisect.errors import suggest

# The passes of the core library, each declared in a header of its name. This list only catches
# typing errors before a build: any other pass can be named as `migraphx::NAME`.
_KNOWN = re.findall(
    r"\w+",
    """auto_contiguous autocast_fp8 dead_code_elimination eliminate_allocation
    eliminate_common_subexpression eliminate_contiguous eliminate_convert eliminate_data_type
    eliminate_identity eliminate_pad fp8_ocp_to_fnuz fp_to_double fuse_attention fuse_concat
    fuse_horizontal fuse_pointwise fuse_pointwise_reduce fuse_reduce fuse_topk inline_module
    insert_pad layout_convolution layout_nhwc memory_coloring normalize_ops optimize_module
    promote_literals propagate_constant propagate_precision rewrite_dot rewrite_gelu
    rewrite_low_precision rewrite_pooling rewrite_quantization rewrite_reduce rewrite_resize
    rewrite_rnn rewrite_topk simplify_algebra simplify_dyn_ops simplify_qdq simplify_reshapes
    split_reduce split_single_dyn_dim split_sym_dim""",
)
_STRUCTS = {"autocast_fp8": "autocast_fp8_pass"}  # where the header's name is not the pass's
# These are made with a description of a target, and work on a program that it has lowered.
_OF_TARGET = (
    *("adjust_allocation", "eliminate_concat", "preallocate_param", "replace_allocate"),
    "schedule",
)
_NEEDS_ARGUMENT = {"eliminate_contiguous": "contiguous"}
NESTING = dict.fromkeys("({[", 1) | dict.fromkeys(")}]", -1)  # what a bracket adds to the depth
_PASS = re.compile(r"(migraphx::)?(\w+)\s*(?:\((.*)\)|\{(.*)\}|[=:](.+))?", re.ASCII)
_STRUCT = re.compile(r"(?ms)^struct (?:MIGRAPHX_EXPORT )?(\w+)\s*\{(.*?)^\};")
_SWITCH = re.compile(r"(?m)^ +bool +(\w+)(?: *= *(true|false))?;")


def split_list(text: str) -> list[str]:
    """The items between the commas that no bracket encloses."""
    items, depth = [""], 0
    for character in text:
        depth += NESTING.get(character, 0)
        if character == "," and not depth:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items if item.strip()]


def check_name(name: str) -> None:
    if name not in (known := [*_KNOWN, *_STRUCTS.values(), *_OF_TARGET]):
        raise ValueError(
            f"'{name}' is not a known pass.{suggest(name, known)} "
            f"For a pass that is newer than this tool, write migraphx::{name}"
        )


def host_spelling(name: str) -> str:
    """How a case names a pass of the core library, which may be newer than this tool."""
    return name if name in _KNOWN else f"migraphx::{name}"


def declared_passes(headers: str) -> dict[str, dict[str, bool]]:
    """Those that need no target, each with its switches and their defaults."""
    return {
        name: {switch: value == "true" for switch, value in _SWITCH.findall(body)}
        for name, body in _STRUCT.findall(headers)
        if name not in _OF_TARGET
    }


def _value(text: str) -> str:
    if text[0] + text[-1] in ("{}", "[]"):
        return "{" + ", ".join(map(_value, split_list(text[1:-1]))) + "}"
    if re.fullmatch(r"true|false|-?\d+(\.\d+)?", text):
        return text
    if named := re.fullmatch(r"(?:\w+::)*(\w+_type)", text):
        return f"migraphx::shape::{named[1]}"
    if word := re.fullmatch(r"""["']?([\w:@.-]+)["']?""", text):
        return json.dumps(word[1])
    raise ValueError(f"{text} is not a word, a number, a type or a list in braces")


@dataclass(frozen=True)
class Pass:
    name: str
    positional: tuple[str, ...] = ()  # as C++
    members: tuple[tuple[str, str], ...] = ()
    of_target: bool = False  # so it runs as the GPU target has it, after all that comes before it

    @classmethod
    def parse(cls, text: str) -> "Pass":
        if scoped := re.match(r"(?:migraphx::)?((?:gpu|cpu)::\w+)", text.strip()):
            raise ValueError(
                f"{scoped[1]} is a pass of a target, and needs that target's context, so it cannot "
                "run alone. Leave out the passes, and compile the whole model with --gpu virtual"
            )
        if not (found := _PASS.fullmatch(text.strip())):
            raise ValueError(f"'{text}' is not a pass. Write NAME or NAME(KEY=VALUE, ...)")
        if not found[1]:
            check_name(found[2])
        positional, members = [], []
        for argument in split_list(found[3] or found[4] or found[5] or ""):
            if member := re.fullmatch(r"\.?(\w+)\s*=\s*(.+)", argument):
                members.append((member[1], _value(member[2])))
            else:
                positional.append(_value(argument))
        of_target = found[2] in _OF_TARGET and not found[1]
        if of_target and (positional or members):
            raise ValueError(f"{found[2]} takes no arguments, since the GPU target sets them")
        name = next((key for key, struct in _STRUCTS.items() if struct == found[2]), found[2])
        return cls(name, tuple(positional), tuple(members), of_target)

    @property
    def expression(self) -> str:
        if self.of_target:
            return json.dumps(self.name)
        members = "".join(f" p.{name} = {value};" for name, value in self.members)
        made = f"migraphx::{_STRUCTS.get(self.name, self.name)} p{{{', '.join(self.positional)}}};"
        return f"[] {{ {made}{members} return p; }}()"

    @property
    def warning(self) -> str | None:
        if self.of_target:
            return (
                f"{self.name} works on a lowered program, so the GPU target's passes are run up to "
                "it, and values are not compared."
            )
        if self.name in _NEEDS_ARGUMENT and not (self.positional or self.members):
            example = f"{self.name}({_NEEDS_ARGUMENT[self.name]})"
            return f"{self.name} does nothing without an argument. Write '{example}'."
        return None
