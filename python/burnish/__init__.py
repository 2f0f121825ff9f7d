"""Fine-tunes language models, without PyTorch. docs/python.md is the manual."""

import os
import sys

from ._callbacks import Callback, Interrupted
from ._commands import evaluate, export, merge_lora, plan, train
from ._errors import Error, InputError
from ._fast_model import FastLanguageModel, FastModel
from ._model import Model
from ._native import ErrorCode, Evaluation, Plan, Request, StepReport, TrainResult, version
from ._predict import Predictions, predict
from ._tokenizer import Tokenizer

__version__ = version()
__all__ = [
    "Callback",
    "Error",
    "ErrorCode",
    "Evaluation",
    "FastLanguageModel",
    "FastModel",
    "InputError",
    "Interrupted",
    "Model",
    "Plan",
    "Predictions",
    "Request",
    "StepReport",
    "Tokenizer",
    "TrainResult",
    "evaluate",
    "export",
    "merge_lora",
    "plan",
    "predict",
    "train",
]

os.environ.setdefault("BURNISH_PYTHON", sys.executable)  # The one that logs to Weights & Biases.
