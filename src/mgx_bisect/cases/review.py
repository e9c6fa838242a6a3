"""Checks a case as far as is possible without a build."""

from mgx_bisect.cases.case import Case, Repro
from mgx_bisect.cases.models import MODEL, ModelForm
from mgx_bisect.errors import BadInputError
from mgx_bisect.home import Home


def review(case: Case, home: Home) -> list[str]:
    """Raises `BadInputError` for what is wrong, and returns what is merely doubtful."""
    repros = [case.repro(target) for target in case.forms]
    for repro in repros:
        review_files(repro, home)
    return list(dict.fromkeys(warning for repro in repros for warning in repro.form.warnings()))


def review_files(repro: Repro, home: Home) -> None:
    form, files = repro.form, repro.files(home)
    if not (isinstance(form, ModelForm) and MODEL in files and files[MODEL].suffix == ".onnx"):
        return
    from mgx_bisect.cases.onnx_model import Model

    model = Model.read(files[MODEL])
    model.require_inputs(form.named_inputs())
    linked = [name for name, file in form.links.items() if file == MODEL]
    for name in model.external:
        if linked:
            there = f"{linked[0].rpartition('/')[0]}/{name}".lstrip("/") in form.links
        else:
            there = files[MODEL].parent / name in repro.own_paths()
        if not there:
            raise BadInputError(
                f"The model keeps weights in {name}, which the case does not track. "
                "`mgx-bisect case add` writes the 'files' and 'links' that it needs."
            )
