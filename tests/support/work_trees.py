"""One probe of a user's own command, and the files around it."""

import subprocess

from mgx_bisect.builders.build import BuildSpec
from mgx_bisect.builders.builder import ProbeSpec
from mgx_bisect.cases.kinds.shell import ShellForm
from mgx_bisect.forms.selected import SelectedCase
from mgx_bisect.git import Repository
from mgx_bisect.lab.local import LocalLab
from mgx_bisect.sandbox.commands import Context
from mgx_bisect.toolchains.toolchain import SandboxKind, Target, Toolchain

LOCAL = Toolchain(builder=SandboxKind.LOCAL, target=Target.HOST)
FROM_FILES = ("-c", "protocol.file.allow=always")


def observe(home, clone, commit, command, build=None, exact=True, toolchain=LOCAL, patches=()):
    form = ShellForm(kind="shell", command=command, build=build)
    case = SelectedCase("case", None, Target.HOST, form)
    probe = ProbeSpec(case, BuildSpec(commit, case.recipe, toolchain, patches), exact)
    return LocalLab(home, Repository.open(str(clone), home)).observe(probe, Context())


def sh(command, folder):
    return subprocess.check_output(["sh", "-ec", command], cwd=folder).decode()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def snapshot(folder, but=None):
    paths = (p for p in folder.rglob("*") if p.is_file() and but not in p.parents)
    return {path: path.read_bytes() for path in paths}
