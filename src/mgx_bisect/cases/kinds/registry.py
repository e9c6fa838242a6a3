"""The kinds of form, by the name that `case.toml` gives them."""

from mgx_bisect.cases.kinds.comparing import InterfaceForm, NumbersForm, PassesForm
from mgx_bisect.cases.kinds.compiling import CompileForm
from mgx_bisect.cases.kinds.driver import DriverForm
from mgx_bisect.cases.kinds.programs import CommandForm, CppForm, ScriptForm, UnitTestForm
from mgx_bisect.cases.kinds.shell import ShellForm
from mgx_bisect.cases.kinds.speed import SpeedForm
from mgx_bisect.forms.form import Form

KINDS: dict[str, type[Form]] = {
    "cpp": CppForm,
    "command": CommandForm,
    "script": ScriptForm,
    "shell": ShellForm,
    "driver": DriverForm,
    "compile": CompileForm,
    "passes": PassesForm,
    "numbers": NumbersForm,
    "interface": InterfaceForm,
    "speed": SpeedForm,
    "test": UnitTestForm,
}
