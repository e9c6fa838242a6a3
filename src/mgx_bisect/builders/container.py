"""The one module that talks to Docker."""

import io
import os
import shutil
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import docker
import docker.errors
import requests
from docker.types import LogConfig, Mount, Ulimit

from mgx_bisect.builders.sandbox import Command, Process, Task, run
from mgx_bisect.errors import BadInputError, BrokenEnvironmentError, CancelledError
from mgx_bisect.home import Home, lock, packaged
from mgx_bisect.text import digest

_HOME_LABEL = "mgx-bisect.home"
_OWNER_LABEL = "mgx-bisect.owner"


@contextmanager
def _engine_errors(remedy: str = "`mgx-bisect doctor` checks the engine.") -> Iterator[None]:
    try:
        yield
    except (docker.errors.DockerException, requests.RequestException) as error:
        cause = getattr(error, "explanation", None) or error
        raise BrokenEnvironmentError(f"Docker failed: {cause}\n{remedy}") from error


class Engine:
    def __init__(self, home: Home) -> None:
        self.home = home
        with _engine_errors(
            "No container engine answers. Start Docker, set DOCKER_HOST, or pass --builder local."
        ):
            self.api = docker.from_env(timeout=600, max_pool_size=64).api
            info = self.api.info()
        self.version = str(info["ServerVersion"])
        self.memory = int(info["MemTotal"])
        # Under a rootless engine, the container's root is the user who runs this tool.
        rootless = any("rootless" in option for option in info.get("SecurityOptions") or ())
        self.user = "0:0" if rootless else f"{os.getuid()}:{os.getgid()}"

    def tidy(self) -> None:
        """Remove this home's containers whose owner was killed before it could."""
        with _engine_errors():
            mine = {"label": f"{_HOME_LABEL}={self.home.cache}"}
            for container in self.api.containers(all=True, filters=mine):
                if not self.home.in_use(container["Labels"][_OWNER_LABEL]):
                    self.remove(container["Id"])

    def remove(self, container: str) -> None:
        with _engine_errors():
            try:
                self.api.remove_container(container, force=True)
            except docker.errors.APIError as error:
                if error.status_code not in (404, 409):  # gone, or on its way
                    raise

    def _lacks(self, name: str, task: Task) -> bool:
        with suppress(docker.errors.ImageNotFound):
            self.api.inspect_image(name)
            return False
        if not task.may_build:
            raise BrokenEnvironmentError(f"The image {name} is not there yet.")
        return True

    def image(self, name: str, task: Task) -> "Image":
        """An image by name, pulled if the engine lacks it."""
        remedy = f"Check the name {name} and the network, or name an image that the engine has."
        with _engine_errors(remedy):
            if self._lacks(name, task):
                task.progress(f"pulling {name}")
                _follow(self.api.pull(name, stream=True, decode=True), task, f"Pulling {name}")
            details = self.api.inspect_image(name)
        variables = (entry.partition("=") for entry in details["Config"].get("Env") or ())
        return Image(self, details["Id"], {key: value for key, _, value in variables})

    def build(self, stage: str, base: str, arguments: Mapping[str, str], task: Task) -> "Image":
        """A stage of the Dockerfile, built once for each base image and set of arguments."""
        dockerfile = _stage(packaged("Dockerfile").read_text(), stage)
        base_id = self.image(base, task).identity
        tag = f"mgx-bisect:{stage}-{digest(dockerfile, base_id, arguments)[:12]}"
        with lock(self.home.lock_file(tag), cancel=task.cancel), _engine_errors():
            if self._lacks(tag, task):
                events = self.api.build(
                    fileobj=io.BytesIO(dockerfile.encode()),
                    tag=tag,
                    buildargs={**arguments, "BASE_IMAGE": base},
                    network_mode=os.environ.get("MGX_BISECT_NETWORK"),
                    rm=True,
                    forcerm=True,
                    decode=True,
                )
                _follow(events, task, f"Building the image {tag} from {base}")
        return self.image(tag, task)


def _stage(dockerfile: str, name: str) -> str:
    """The Dockerfile with only the stages that this one needs. Without BuildKit, an engine would
    build every stage before it too."""
    preamble, *texts = dockerfile.split("\nFROM ")
    stages = {text.split()[2]: text for text in texts}
    if name not in stages:
        raise BadInputError(f"The Dockerfile has no stage named {name}.")
    needed = []
    while name in stages:
        needed.append(stages[name])
        name = stages[name].split()[0]
    lines = "\nFROM ".join([preamble, *reversed(needed)]).splitlines()
    return "\n".join(line for line in lines if line and not line.startswith("#")) + "\n"


def _follow(events: Iterator[dict[str, Any]], task: Task, doing: str) -> None:
    """Read a pull's or a build's progress, in which the engine also reports errors."""
    last: deque[str] = deque(maxlen=15)
    for event in events:
        if task.cancel.is_set():
            raise CancelledError
        if line := event.get("stream", "").strip():
            last.append(line)
            if line.startswith("Step"):
                task.progress(f"building the image, {line.partition(' :')[0].lower()}")
        if "error" in event:
            raise BrokenEnvironmentError(
                "\n".join([f"{doing} failed:", *last, event["error"]])
                + "\nCheck the network and the engine's disk. If containers cannot reach the "
                "packages, set MGX_BISECT_NETWORK=host."
            )


@dataclass(frozen=True)
class Image:
    """A sandbox that runs each command in a new container."""

    engine: Engine
    identity: str
    env: Mapping[str, str]
    devices: Sequence[str] = ()
    groups: Sequence[int] = ()

    @cached_property
    def _programs(self) -> dict[str, bool]:
        return {}

    def has(self, program: str) -> bool:
        if program not in self._programs:
            with self.engine.home.scratch() as folder:
                look = Command(["sh", "-c", 'command -v "$0"', program], folder, readable=[folder])
                self._programs[program] = run(self, look, Task()).exit_code == 0
        return self._programs[program]

    def interact(self, command: Command) -> int:
        # The SDK cannot drive a terminal, so the command-line client attaches to the container.
        if not shutil.which("docker"):
            raise BrokenEnvironmentError("A shell needs the docker command, which is not on PATH.")
        with self.engine.home.scratch() as owner, _engine_errors():
            container = self.create(command, owner.name, stdin_open=True, tty=sys.stdin.isatty())
            try:
                return subprocess.call(["docker", "start", "--attach", "--interactive", container])
            finally:
                self.engine.remove(container)

    def tidy(self) -> None:
        self.engine.tidy()

    def start(self, command: Command, output: Callable[[bytes], None]) -> Process:
        return _Container(self, command, output)

    def create(self, command: Command, owner: str, **terminal: Any) -> str:
        api = self.engine.api
        folders = dict.fromkeys(command.readable, True) | dict.fromkeys(command.writable, False)
        settings = api.create_host_config(
            mounts=[Mount(str(p), str(p), "bind", read_only=ro) for p, ro in folders.items()],
            network_mode=os.environ.get("MGX_BISECT_NETWORK") if command.network else "none",
            init=True,  # without one, a process 1 that aborts is reported as a segfault
            log_config=LogConfig(type="none"),  # output of any size must not fill the disk
            ulimits=[Ulimit(name="core", soft=0, hard=0)],
            devices=list(self.devices),
            group_add=[str(group) for group in self.groups],
        )
        created = api.create_container(
            self.identity,
            list(command.argv),
            entrypoint=[""],
            user=self.engine.user,
            working_dir=str(command.cwd),
            environment={"LC_ALL": "C.UTF-8", **command.env},
            labels={_HOME_LABEL: str(self.engine.home.cache), _OWNER_LABEL: owner},
            host_config=settings,
            **terminal,
        )
        return str(created["Id"])


class _Container:
    def __init__(self, image: Image, command: Command, output: Callable[[bytes], None]) -> None:
        self._api = image.engine.api
        self._reader = threading.Thread(target=self._read, args=[output], daemon=True)
        with ExitStack() as cleanup, _engine_errors():
            owner = cleanup.enter_context(image.engine.home.scratch())
            self._id = image.create(command, owner.name)
            cleanup.callback(image.engine.remove, self._id)
            self._stream = self._api.attach(self._id, stream=True)
            self._api.start(self._id)
            self._reader.start()
            self._cleanup = cleanup.pop_all()

    def _read(self, output: Callable[[bytes], None]) -> None:
        for chunk in self._stream:
            output(chunk)

    def wait(self, seconds: float) -> int | None:
        self._reader.join(seconds)
        if self._reader.is_alive():
            return None
        with _engine_errors():
            return int(self._api.wait(self._id)["StatusCode"])

    def stop(self) -> None:
        self._cleanup.close()
        self._reader.join(10)
