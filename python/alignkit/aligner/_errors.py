class AlignError(ValueError):
    """The audio, the transcript, the model or an option cannot be used. The message is one line."""


class MismatchWarning(UserWarning):
    """The transcript is plainly not what the audio says."""


def first_line(error: BaseException) -> str:
    """Of another library's message."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
