"""Revisions as MIGraphX's users write them: releases, packages, images and the driver's banner."""

import re
from urllib.parse import unquote

from mgx_bisect.errors import BadInputError
from mgx_bisect.git.repository import UPSTREAM
from mgx_bisect.git.revisions import RevisionResolver
from mgx_bisect.migraphx.releases import RELEASE_TAG, branch_for, is_migraphx, series_of, tags_for
from mgx_bisect.toolchains.rocm import RELEASE_LABEL, RELEASE_PREFIX, in_full, numbers

_OWNERS = ("rocm", "rocmsoftwareplatform", "radeonopencompute")
_NUMBER = r"\d+\.\d+(?:\.\d+)?"
_RELEASE = re.compile(rf"(?:{RELEASE_PREFIX})?v?({_NUMBER})", re.I)
_BANNER = re.compile(rf"MIGraphX Version: *({_NUMBER})\.?([\w.+-]*)", re.I)
_BARE_BANNER = re.compile(r"(\d+\.\d+\.\d+)\.([\w.+-]*)")
# AMD's packages have the ROCm release as a fourth number: 70101 is 7.1.1.
_STAMP = re.compile(r"\d\.\d+\.\d+\.([1-9]\d?)(\d\d)(\d\d)(?![^\W_])")
_IMAGE = re.compile(r"(?:([\w.:/-]+):)?([\w.-]+)(?:@sha256:\w+)?")
# The end of a wheel's or a package's version, or the folder of AMD's wheels.
_LABEL = re.compile(rf"{RELEASE_LABEL}({_NUMBER})|/rocm-rel-({_NUMBER})/\S+\.whl$")
_CANDIDATE = re.compile(rf"{RELEASE_LABEL}({_NUMBER}rc\d+)\.([0-9a-f]{{7,40}})(?![^\W_])")
_PRERELEASE = re.compile(r"(?<![a-z])(?:alpha|beta|rc\d*|preview|nightly)(?![a-z])|\da\d{8}", re.I)
# A package with one version, which is ROCm's in a distribution and otherwise MIGraphX's.
_PACKAGE = re.compile(
    rf"(?:(?:\S*/)?(?:amdrocm\d*-|python3-|lib)?migraphx\d?(?:-dev(?:el)?)?(?:[-_ ]|==?))?"
    rf"v?({_NUMBER})(?:\+(?:dfsg|ds)\d*)?(?:-\d[\w.+~]*)?"
    r"(?:-(?:cp|py)\d[\w.-]*\.whl|\.tar\.gz)?",
    re.I,
)


class Resolver(RevisionResolver):
    def _addresses(self) -> list[str]:
        if self._remotes:
            named = any(each.endswith("/amdmigraphx") for each in self._remotes)
        else:
            named = any(ref.startswith("refs/tags/rocm-") for ref in self._repository.refs())
        owners = _OWNERS if named or is_migraphx(self._repository) else ()
        return [*super()._addresses(), *(f"{owner}/amdmigraphx" for owner in owners)]

    def _ancestor(self, text: str, steps: str) -> tuple[str, str]:
        if _STAMP.search(text) and re.search(r"-\d+$", text) and re.match(r"~\d\d", steps):
            raise BadInputError(
                f"In '{text}{steps}', {steps} may count commits or be part of an Ubuntu version. "
                "Give the package's whole version."
            )
        return super()._ancestor(text, steps)

    def _version(self, text: str) -> tuple[str, str] | None:
        banners = {each for each in _BANNER.findall(text) if not _names_release(*each)}
        if len(banners) > 1:
            raise BadInputError("The text has several versions of MIGraphX. Give one of them.")
        if banners and (all(*banners) or not _rocm_releases(text)):
            return self._banner(*banners.pop())
        if _RELEASE.fullmatch(text) or self._find(text):
            return None
        if candidate := _CANDIDATE.search(unquote(text)):
            return self._name(candidate[2])[0], f"the commit of the package for ROCm {candidate[1]}"
        if releases := _rocm_releases(text):
            return self._release(text, releases)
        if bare := _BARE_BANNER.fullmatch(text):
            return self._banner(bare[1], bare[2])
        if (package := _PACKAGE.fullmatch(text)) and not _PRERELEASE.search(text):
            commit, how = self._name(package[1])
            return commit, f"{how}, for version {package[1]}"
        if re.search(r"\.(?:deb|rpm|whl)$|^[\w./-]+/[\w.-]+[:@]", text):
            raise BadInputError(
                f"'{text}' does not say which ROCm release it belongs to. Give the release, or "
                "what `migraphx-driver --version` prints there."
            )
        return None

    def _release(self, text: str, releases: set[str]) -> tuple[str, str]:
        listed = " and ".join(sorted(releases))
        if len(releases) > 1:
            raise BadInputError(f"The text names ROCm {listed}. Give one of them.")
        if _PRERELEASE.search(text):
            raise BadInputError(
                f"'{text}' was built before ROCm {listed} was released, so it may have another "
                "commit. Give what `migraphx-driver --version` prints there."
            )
        commit, how = self._name(f"rocm-{listed}")
        return commit, f"{how}, the release of that package or image"

    def _aliases(self, text: str) -> list[str]:
        if not (release := _RELEASE.fullmatch(text)):
            return []
        version = release[1]
        tags, branch = tags_for(version), branch_for(version)
        return tags if version == in_full(version) else [*tags, branch, f"origin/{branch}"]

    def _source(self) -> str:
        """A fork may lack what upstream has."""
        return UPSTREAM if is_migraphx(self._repository) else super()._source()

    def _hint(self, text: str) -> str:
        hint, release = super()._hint(text), _RELEASE.fullmatch(text)
        if release and not self._repository.url:
            hint += f" If your clone is older, fetch the tags: `{self._fetch_command('--tags')}`."
        if release and (branch := self._find(branch_for(release[1]))):
            return (
                f"{hint} ROCm {release[1]} has no tag here. The tip of its branch, which may be "
                f"another commit, is {branch[1]}."
            )
        return hint

    def _last_resort(self, text: str) -> tuple[str, str] | None:
        if not (found := re.fullmatch(rf"v?({_NUMBER})", text)):
            return None
        known = self._series(found[1]) or self._releases(found[1])
        return self._banner(found[1], "") if known else None

    def _banner(self, version: str, tweak: str) -> tuple[str, str]:
        if tweak := re.sub(r"^dev\b\+?|-dirty$", "", tweak).strip("."):
            sha = re.search(r"-g([0-9a-f]{7,40})$", tweak)
            commit, _ = self._name(sha[1] if sha else tweak)
            return commit, f"the commit of MIGraphX {version}.{tweak}"
        releases = self._releases(version)
        if len(set(releases.values())) == 1:
            name, commit = min(releases.items())
            return commit, f"tag {name}, the one release of MIGraphX {version}"
        if releases:
            advice = f"Give the ROCm release instead: {', '.join(releases)}."
        elif series := self._series(version):
            advice = f"It was released with ROCm {series}, whose tags this repository lacks."
        else:
            advice = "Give the ROCm release instead, such as 7.1.1."
        raise BadInputError(
            f"MIGraphX {version} names no commit, since many have that version. {advice}"
        )

    def _series(self, version: str) -> str | None:
        series = series_of(version)
        return series if series and is_migraphx(self._repository) else None

    def _releases(self, version: str) -> dict[str, str]:
        """The commit of each release that has this version of MIGraphX, by its tag."""
        self._refresh()
        series, releases = self._series(version), {}
        for ref, commit in self._repository.refs().items():
            if tag := RELEASE_TAG.fullmatch(ref.removeprefix("refs/tags/")):
                cmake = self._repository.read(commit, "CMakeLists.txt") or ""
                if declared := re.search(rf"setup_version\(VERSION ({_NUMBER})", cmake):
                    has_it = in_full(declared[1]) == in_full(version)
                else:
                    has_it = series is not None and numbers(tag[1])[:2] == numbers(series)[:2]
                if has_it:
                    releases[tag[0]] = commit
        return releases


def _names_release(version: str, tweak: str) -> bool:
    """Whether a banner has a package's version, which ends in a release and not in a commit."""
    return bool(_STAMP.search(f"{version}.{tweak}") or tweak.startswith(("+rocm", "rocm")))


def _rocm_releases(text: str) -> set[str]:
    """The releases that the names of packages or of an image point to."""
    found = [".".join(str(int(n)) for n in stamp) for stamp in _STAMP.findall(text)]
    found += [local or folder for local, folder in _LABEL.findall(unquote(text))]
    if image := _IMAGE.fullmatch(text):
        name, tag = image[1] or "", image[2]
        # With no image's name, only the shape of AMD's own tags tells one from a branch.
        labelled = rf"(?<![a-z])rocm-?({_NUMBER})" if name else rf"^rocm({_NUMBER})[_-](?:ub|py)"
        found += re.findall(labelled, tag)
        if re.search(r"(?:^|/)rocm/(?:dev-|rocm-)", name) or (
            not name and tag.endswith(("-complete", "-full"))
        ):
            found += re.findall(rf"^{_NUMBER}", tag)
    return set(map(in_full, found))
