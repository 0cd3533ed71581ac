"""Statistics and guards for a training run, and a trace of what each layer receives."""

from explorer.monitor.trace import trace_inputs
from explorer.monitor.training import Monitor

__all__ = ["Monitor", "trace_inputs"]
