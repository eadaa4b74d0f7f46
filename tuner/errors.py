"""The exception for a user's mistake. A bad config is never an exception: it is a row with a status."""


class TunerError(ValueError):
    """A mistake that the user can fix. The message gives the place, the value and the fix."""
