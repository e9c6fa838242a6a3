"""The kinds of form, by the name that `case.toml` gives them."""

from mgx_bisect.cases.shell import ShellForm
from mgx_bisect.forms.form import Form
from mgx_bisect.migraphx.kinds.comparing import InterfaceForm, NumbersForm, PassesForm
from mgx_bisect.migraphx.kinds.compiling import CompileForm
from mgx_bisect.migraphx.kinds.driver import DriverForm
from mgx_bisect.migraphx.kinds.programs import CommandForm, CppForm, ScriptForm, UnitTestForm
from mgx_bisect.migraphx.kinds.speed import SpeedForm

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
