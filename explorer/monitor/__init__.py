"""Statistics and guards for a training run, and a trace of what each layer receives."""

from explorer.monitor.inputs.trace import trace_inputs
from explorer.monitor.monitor import Monitor

__all__ = ["Monitor", "trace_inputs"]
