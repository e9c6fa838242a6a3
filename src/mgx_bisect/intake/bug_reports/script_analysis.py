"""What a script from a report reads, writes and lacks. It is only parsed, never run."""

import ast
import builtins
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import quote

from mgx_bisect.intake.bug_reports.listings import parse_python
from mgx_bisect.intake.inputs.scripts import called, imports_of
from mgx_bisect.intake.sources.attachments import bare_name

MODEL = re.compile(r"(?i)[^\0\n{}*%]*\w\.(?:onnx|mxr|pb)")
DATA = re.compile(r"(?i)[^\0\n{}*%]*\w\.(?:onnx|mxr|pb|np[yz]|bin|raw|jpe?g|png|pt|safetensors)")
_WRITES = re.compile(r"save|export|write|dump|tofile")
_DOWNLOADS = re.compile(r"download|urlretrieve|urlopen|from_pretrained|_from_url$")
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
        return self._files_given_to(writing)

    def _files_given_to(self, calls: Sequence[ast.Call]) -> list[str]:
        given = [n for call in calls for a in (*call.args, *call.keywords) for n in ast.walk(a)]
        names = {node.id for node in given if isinstance(node, ast.Name)}
        for node in self._nodes:
            if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "") in names:
                is_path = not isinstance(node.value, ast.Call) or called(node.value) == "Path"
                if is_path:
                    given += ast.walk(node.value)
        values = [node.value for node in given if isinstance(node, ast.Constant)]
        return [name for name in self.files if name in values]

    @cached_property
    def downloads(self) -> list[ast.Call]:
        """The calls that need the network."""
        own = {node.name for node in self._nodes if isinstance(node, ast.FunctionDef)}
        return [c for c in self._calls if _DOWNLOADS.search(called(c)) and called(c) not in own]

    @property
    def hub_files(self) -> dict[str, str]:
        """The address of each file that it takes from the Hugging Face Hub, by its bare name."""
        found = {}
        for call in (each for each in self.downloads if called(each) == "hf_hub_download"):
            given = dict(zip(("repo_id", "filename"), call.args, strict=False))
            given |= {str(each.arg): each.value for each in call.keywords}
            words = {name: str(getattr(node, "value", "")) for name, node in given.items()}
            is_plain = all(isinstance(node, ast.Constant) for node in given.values())
            if is_plain and {"repo_id", "filename"} <= words.keys() and "repo_type" not in words:
                parts = [words["repo_id"], "resolve", words.get("revision", "main")]
                parts += filter(None, [words.get("subfolder"), words["filename"]])
                found[bare_name(parts[-1])] = f"https://huggingface.co/{quote('/'.join(parts))}"
        return found

    @property
    def offline(self) -> "Script":
        """With each call that downloads a named file replaced by the file's name, and without the
        imports that only those calls needed."""
        names = {call: self._files_given_to([call]) for call in self.downloads}
        edits = {call: repr(bare_name(files[-1])) for call, files in names.items() if files}
        script = self._edited(edits)
        read = {node.id for node in script._nodes if isinstance(node, ast.Name)}
        gone = {n.id for call in edits for n in ast.walk(call.func) if isinstance(n, ast.Name)}
        unused = [
            node
            for node in script._nodes
            if isinstance(node, ast.Import | ast.ImportFrom)
            if {each.asname or each.name.partition(".")[0] for each in node.names} <= gone - read
        ]
        return script._edited(dict.fromkeys(unused, "pass"))

    def _edited(self, edits: Mapping[Any, str]) -> "Script":
        text = self.text
        for node, new in edits.items():
            text = text.replace(ast.get_source_segment(self.text, node) or new, new)
        return Script(text)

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
    def checks(self) -> bool:
        raises = any(isinstance(node, ast.Assert | ast.Raise) for node in self._nodes)
        return raises or any(re.match(r"assert|exit$", called(each)) for each in self._calls)

    @property
    def needs_arguments(self) -> bool:
        return bool(_READS_ARGUMENTS.search(self.text))
