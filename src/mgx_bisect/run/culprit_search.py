"""One question, from its arguments to a stored result."""

from functools import cache, partial

from mgx_bisect.errors import BadInputError
from mgx_bisect.lab.experiment import Experiment
from mgx_bisect.lab.workspace import Workspace
from mgx_bisect.options import Settings
from mgx_bisect.run.after_culprit import follow_up
from mgx_bisect.run.crosscheck import check_on_gpu
from mgx_bisect.run.investigation import add_section, investigate
from mgx_bisect.search.outcome import SearchOutcome
from mgx_bisect.setup.arguments import for_gpu_form, resolve
from mgx_bisect.store.result import Result, Section


def run(settings: Settings, workspace: Workspace) -> Result:
    result, experiment, outcome = _find(settings, workspace)
    return follow_up(result, settings, workspace, experiment, outcome)


def _find(settings: Settings, workspace: Workspace) -> tuple[Result, Experiment, SearchOutcome]:
    """A case with two forms and no --target is searched on the host, and checked on a GPU."""
    setup = resolve(settings, workspace, searching=True)
    two_forms = setup.loaded and len(setup.loaded.forms) > 1 and not setup.settings.target
    # With no --target the GPU is optional, unless one was asked for.
    on_gpu = cache(partial(resolve, for_gpu_form(settings), workspace, loaded=setup.loaded))
    if workspace.is_local:
        (on_gpu() if two_forms and settings.gpu else setup).require_device()
    experiment = setup.open(workspace)
    result, outcome = investigate(experiment, setup.settings)
    if not two_forms:
        return result, experiment, outcome

    section, disagrees = check_on_gpu(experiment, result, on_gpu)
    add_section(workspace, result, section)
    if not disagrees:
        return result, experiment, outcome

    workspace.say(f"{section.text} Going on with the GPU form.")
    try:
        experiment = on_gpu().open(workspace)
        result, outcome = investigate(experiment, on_gpu().settings)
    except BadInputError as error:
        raise BadInputError(f"{section.text}\nThe GPU form cannot be searched: {error}") from error
    text = f"{section.text} This result rests on the GPU form."
    add_section(workspace, result, Section(title=section.title, text=text))
    return result, experiment, outcome
