"""The hub client's errors, each as one line with its cause and cure."""

import contextlib
import errno
import logging
import os
from collections.abc import Iterator

from huggingface_hub import constants
from huggingface_hub import errors as hub_errors

from mechkit.errors import CheckpointError

_UNREACHABLE = (
    "it is not fully downloaded and the hub cannot be reached; connect once, or name a local folder"
)
_STORAGE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EIO)


@contextlib.contextmanager
def hub_errors_explained(name: str) -> Iterator[None]:
    # Our own words only: the client's messages and retry logs run to many lines and may quote a request.
    logger = logging.getLogger("huggingface_hub")
    level = logger.level
    logger.setLevel(logging.ERROR)
    # With telemetry on, the client asks the hub for more than the checkpoint's files.
    untracked, constants.HF_HUB_DISABLE_TELEMETRY = constants.HF_HUB_DISABLE_TELEMETRY, True
    try:
        yield
    except Exception as error:
        raise CheckpointError(f"{name}: {_explain(error, name.partition('@')[0])}") from None
    finally:
        logger.setLevel(level)
        constants.HF_HUB_DISABLE_TELEMETRY = untracked


def is_unreachable(error: BaseException) -> bool:
    return _explain(error, "") == _UNREACHABLE


def came_from_the_network(error: BaseException | None) -> bool:
    """Whether a failed request lies behind `error`, which another library may have wrapped."""
    while error is not None:
        client = hub_errors.HfHubHTTPError | hub_errors.LocalEntryNotFoundError
        if isinstance(error, client | ConnectionError) or type(error).__module__.startswith("httpx"):
            return True
        error = error.__cause__ or error.__context__
    return False


def _explain(error: BaseException, repo: str) -> str:
    access = f"accept its licence at https://huggingface.co/{repo}, then run `hf auth login` or set HF_TOKEN"
    cause = error.__cause__ if isinstance(error, hub_errors.LocalEntryNotFoundError) else error
    status = getattr(getattr(cause, "response", None), "status_code", None)
    if isinstance(cause, hub_errors.GatedRepoError):
        return f"it is gated; {access}"
    if isinstance(cause, hub_errors.RevisionNotFoundError):
        return "the hub has no such revision; check what follows the @"
    if isinstance(cause, hub_errors.RemoteEntryNotFoundError):
        return "the hub lacks one of its files; check that its upload is complete"
    if isinstance(cause, hub_errors.RepositoryNotFoundError | hub_errors.HFValidationError) or status == 404:
        return "no such folder or hub model; check the spelling, or set HF_TOKEN if it is private"
    if status in (401, 403):
        return f"the hub refused access; check the spelling, and if it is gated, {access}"
    if status is not None:
        return f"the hub answered with status {status}; try again later"
    if fault := _storage_fault(cause):
        return f"it cannot be stored ({fault}); free some space, or point HF_HOME elsewhere"
    return _UNREACHABLE


def _storage_fault(error: BaseException | None) -> str | None:
    if isinstance(error, OSError) and error.errno is not None:
        return None if isinstance(error, ConnectionError | TimeoutError) else error.strerror
    # Xet downloads in native code, whose errors carry the system's words but no number.
    return next((words for words in map(os.strerror, _STORAGE_FAULTS) if words in str(error)), None)
