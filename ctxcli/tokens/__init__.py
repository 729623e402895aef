"""Tokenizers, and the framing that each provider puts around messages."""

from ctxcli.tokens.meter import Calibration, Meter, Request, calibrate, is_exact, meter_for, requests_in

__all__ = ["Calibration", "Meter", "Request", "calibrate", "is_exact", "meter_for", "requests_in"]
