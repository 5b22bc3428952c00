"""Errors whose message is meant for the user."""


class FlowbenchError(Exception):
    """The command cannot go on. The message names the cause and, where there is one, the cure."""


class UsageError(FlowbenchError):
    """A name, option or value is wrong. The command line exits with status 2."""


class SampleError(FlowbenchError):
    """One sample cannot be run. It is recorded as failed, and the run goes on."""


class NotApplicable(FlowbenchError):
    """A probe has nothing to measure on this sample. Its answer counts; the reason is recorded."""
