"""What a script from a report reads, writes and lacks. It is only parsed, never run."""

import ast
import builtins
import re
from dataclasses import dataclass
from functools import cached_property

from mgx_bisect.intake.bug_reports.listings import parse_python
from mgx_bisect.intake.inputs.scripts import called, imports_of

MODEL = re.compile(r"(?i)[^\0\n{}*%]*\w\.(?:onnx|mxr|pb)")
DATA = re.compile(r"(?i)[^\0\n{}*%]*\w\.(?:onnx|mxr|pb|np[yz]|bin|raw|jpe?g|png|pt|safetensors)")
_WRITES = re.compile(r"save|export|write|dump|tofile")
_READS_ARGUMENTS = re.compile(r"""argv\[[1-9]\]|add_argument\(\s*["']\w|required=True""")
# A snippet often leaves these out.
_USUAL_IMPORTS = {"migraphx": "import migraphx", "np": "import numpy as np", "onnx": "import onnx"}


@dataclass(frozen=True)
class Script:
    text: str

    @cached_property
    def _nodes(self) -> list[ast.AST]:
        try:
            return list(ast.walk(parse_python(self.text)))
        except SyntaxError:  # its listing says what is wrong with it
            return []

    @cached_property
    def _calls(self) -> list[ast.Call]:
        return [node for node in self._nodes if isinstance(node, ast.Call)]

    @cached_property
    def files(self) -> list[str]:
        """The data files that it names."""
        parts = {id(v) for n in self._nodes if isinstance(n, ast.JoinedStr) for v in n.values}
        constants = (n for n in self._nodes if isinstance(n, ast.Constant) and id(n) not in parts)
        words = (n.value for n in constants if isinstance(n.value, str) and len(n.value) < 300)
        return list(dict.fromkeys(w for w in words if DATA.fullmatch(w) and ": " not in w))

    @cached_property
    def written(self) -> list[str]:
        """Those that go to a call which writes, directly or by way of a variable."""
        writing = [
            call
            for call in self._calls
            if _WRITES.search(called(call)) or re.search(r"'wb?'\)$", ast.unparse(call))
        ]
        given = [n for call in writing for a in (*call.args, *call.keywords) for n in ast.walk(a)]
        names = {node.id for node in given if isinstance(node, ast.Name)}
        for node in self._nodes:
            if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "") in names:
                is_path = not isinstance(node.value, ast.Call) or called(node.value) == "Path"
                if is_path:
                    given += ast.walk(node.value)
        values = [node.value for node in given if isinstance(node, ast.Constant)]
        return [name for name in self.files if name in values]

    @cached_property
    def imports(self) -> set[str]:
        return imports_of(self._nodes)

    @cached_property
    def undefined(self) -> list[str]:
        """The names that it reads, and binds nowhere."""
        bound, read = {*dir(builtins), "__file__"}, []
        for node in self._nodes:
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                read.append(node.id)
            elif isinstance(node, ast.alias):
                bound.add(node.asname or node.name.partition(".")[0])
            else:
                bound.update(str(getattr(node, field, "")) for field in ("id", "name", "arg"))
        return [] if "*" in bound else sorted(set(read) - bound)

    @property
    def with_usual_imports(self) -> "Script":
        lacking = [line for name, line in _USUAL_IMPORTS.items() if name in self.undefined]
        return Script("".join(f"{line}\n" for line in lacking) + self.text)

    @property
    def uses_migraphx(self) -> bool:
        return bool({"migraphx", "torch_migraphx"} & self.imports) or "MIGraphXExec" in self.text

    @property
    def compiles(self) -> bool:
        return any(called(each) in ("compile", "InferenceSession") for each in self._calls)

    @property
    def checks(self) -> bool:
        raises = any(isinstance(node, ast.Assert | ast.Raise) for node in self._nodes)
        return raises or any(re.match(r"assert|exit$", called(each)) for each in self._calls)

    @property
    def needs_arguments(self) -> bool:
        return bool(_READS_ARGUMENTS.search(self.text))
