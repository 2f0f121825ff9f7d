"""Fine-tunes language models, without PyTorch. docs/python.md is the manual."""

import os
import sys

from ._arrays import BatchEncoding, Tensor
from ._callbacks import Callback, Interrupted
from ._commands import evaluate, export, merge_lora, plan, push, train
from ._errors import Error, InputError
from ._fast_model import FastLanguageModel, FastModel, FastVisionModel, is_bfloat16_supported
from ._model import Model
from ._native import ErrorCode, Evaluation, Plan, Request, StepReport, TrainResult, version
from ._openenv import is_port_open, launch_openenv
from ._pages import Plot, plot
from ._predict import Predictions, predict
from ._processor import Processor
from ._sampling import SamplingParams
from ._streamers import TextIteratorStreamer, TextStreamer
from ._tokenizer import Tokenizer
from ._written_code import check_python_modules, create_locked_down_function, execute_with_time_limit
from .chat_templates import (
    apply_chat_template,
    get_chat_template,
    standardize_data_formats,
    standardize_sharegpt,
    to_sharegpt,
    train_on_responses_only,
)
from .trainers import (
    DataCollatorForSeq2Seq,
    DPOConfig,
    DPOTrainer,
    EarlyStoppingCallback,
    GRPOConfig,
    GRPOTrainer,
    KTOConfig,
    KTOTrainer,
    ORPOConfig,
    ORPOTrainer,
    PatchDPOTrainer,
    SFTConfig,
    SFTTrainer,
    TrainerCallback,
    TrainingArguments,
    UnslothTrainer,
    UnslothTrainingArguments,
    UnslothVisionDataCollator,
    generate_rollout_completions,
)

__version__ = version()
__all__ = [
    "BatchEncoding",
    "Callback",
    "DPOConfig",
    "DPOTrainer",
    "DataCollatorForSeq2Seq",
    "EarlyStoppingCallback",
    "Error",
    "ErrorCode",
    "Evaluation",
    "FastLanguageModel",
    "FastModel",
    "FastVisionModel",
    "GRPOConfig",
    "GRPOTrainer",
    "InputError",
    "Interrupted",
    "KTOConfig",
    "KTOTrainer",
    "Model",
    "ORPOConfig",
    "ORPOTrainer",
    "PatchDPOTrainer",
    "Plan",
    "Plot",
    "Predictions",
    "Processor",
    "Request",
    "SFTConfig",
    "SFTTrainer",
    "SamplingParams",
    "StepReport",
    "Tensor",
    "TextIteratorStreamer",
    "TextStreamer",
    "Tokenizer",
    "TrainResult",
    "TrainerCallback",
    "TrainingArguments",
    "UnslothTrainer",
    "UnslothTrainingArguments",
    "UnslothVisionDataCollator",
    "apply_chat_template",
    "check_python_modules",
    "create_locked_down_function",
    "evaluate",
    "execute_with_time_limit",
    "export",
    "generate_rollout_completions",
    "get_chat_template",
    "is_bfloat16_supported",
    "is_port_open",
    "launch_openenv",
    "merge_lora",
    "plan",
    "plot",
    "predict",
    "push",
    "standardize_data_formats",
    "standardize_sharegpt",
    "to_sharegpt",
    "train",
    "train_on_responses_only",
]

os.environ.setdefault("BURNISH_PYTHON", sys.executable)  # The one that logs to Weights & Biases.
