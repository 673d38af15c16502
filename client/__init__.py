"""A small, typed client for a barcast server. It loads no OpenCL, and pandas only when asked for a frame."""

from barcast.client.client import Client
from barcast.client.connection import ClientError, Refused, Unreachable
from barcast.client.frames import to_frame
from barcast.client.types import Bar, Forecast, Job, Posted, Stream

__all__ = ["Bar", "Client", "ClientError", "Forecast", "Job", "Posted", "Refused", "Stream", "Unreachable", "to_frame"]
