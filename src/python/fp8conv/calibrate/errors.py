"""What can go wrong, in words for the user."""


class CalibrationError(Exception):
    """The model, the text or the output cannot be used; the message says why."""


class CalibrationWarning(UserWarning):
    """The statistics are sound, but not all that was asked for."""


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def nonfinite(where: str) -> CalibrationError:
    return CalibrationError(
        f"{where}: the activations are not finite (NaN or Inf); check the weights with "
        "`fp8conv verify`, or try --device cpu, which computes in f32"
    )
