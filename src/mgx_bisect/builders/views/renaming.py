"""Lets commands rename the clone's folders. Overlayfs renames only those in its top layer."""

import itertools
import shlex
import stat
from collections.abc import Iterator, Sequence

from mgx_bisect.builders.views.surroundings import children, is_folder, walk
from mgx_bisect.builders.views.view import Means, View
from mgx_bisect.sandbox.commands import Context

_MOST_FILES, _MOST_BYTES = 2000, 50 * 2**20  # of one folder
# `mv` copies what it cannot rename. The copies are new to git's index.
_COPY = """t=.mgx-bisect-moving
for f in {}; do [ -d "$f" ] && mv -T -- "$f" $t && mv -T -- $t "$f" || rm -rf $t; done
git -c core.fsmonitor= update-index -q --refresh"""


def _small_folders(view: View) -> Iterator[str]:
    around = view.around
    mounted = {*around.always_real(), *around.mount_points}
    for name in {p.name for top in (view.top, view.place(view.top)) for p in children(top)}:
        both = view.top / name, view.place(view.top / name)
        if name == ".git" or not any(map(is_folder, both)):
            continue
        found = [s for _, s in itertools.islice(itertools.chain(*map(walk, both)), _MOST_FILES)]
        is_small = len(found) < _MOST_FILES and sum(s.st_size for s in found) < _MOST_BYTES
        is_open = all(s.st_mode & stat.S_IWUSR for s in found if stat.S_ISDIR(s.st_mode))
        if is_small and is_open and not any(each.is_relative_to(both[0]) for each in mounted):
            yield name


def allow_renames(view: View, layers: Sequence[str], context: Context) -> None:
    """Copy the small folders of the clone into the last layer."""
    if view.means is Means.OVERLAYS and view.around.clone and (names := [*_small_folders(view)]):
        view.prepare(_COPY.format(shlex.join(names)), layers, context)
