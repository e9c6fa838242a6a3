"""The kinds of form, by the name that `case.toml` gives them."""

from mgx_bisect.cases.form import Form
from mgx_bisect.cases.programs import CommandForm, CppForm, ScriptForm, ShellForm

KINDS: dict[str, type[Form]] = {
    "cpp": CppForm,
    "command": CommandForm,
    "script": ScriptForm,
    "shell": ShellForm,
}
