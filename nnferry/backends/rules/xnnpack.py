"""XNNPACK is LiteRT's default delegate, so the tuning that TFLite gets without a target is its own."""

from __future__ import annotations

from nnferry.backends.own_rules import OwnRules
from nnferry.exporters.tflite import tuning
from nnferry.passes.rules import rules_in

RULES = OwnRules(tuning=rules_in(tuning))
