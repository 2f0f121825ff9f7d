"""TRL's trainers and their configs, as a thin layer over `Model.fit`. docs/notebooks.md is the manual."""

from ._arguments import TrainingArguments
from ._callbacks import EarlyStoppingCallback, TrainerCallback, TrainerControl, TrainerState
from ._collators import DataCollatorForSeq2Seq, UnslothVisionDataCollator
from ._grpo import GRPOConfig, GRPOTrainer, generate_rollout_completions
from ._preference import DPOConfig, DPOTrainer, KTOConfig, KTOTrainer, ORPOConfig, ORPOTrainer, PatchDPOTrainer
from ._sft import SFTConfig, SFTTrainer, UnslothTrainer, UnslothTrainingArguments
from ._trainer import TrainOutput

__all__ = [
    "DPOConfig",
    "DPOTrainer",
    "DataCollatorForSeq2Seq",
    "EarlyStoppingCallback",
    "GRPOConfig",
    "GRPOTrainer",
    "KTOConfig",
    "KTOTrainer",
    "ORPOConfig",
    "ORPOTrainer",
    "PatchDPOTrainer",
    "SFTConfig",
    "SFTTrainer",
    "TrainOutput",
    "TrainerCallback",
    "TrainerControl",
    "TrainerState",
    "TrainingArguments",
    "UnslothTrainer",
    "UnslothTrainingArguments",
    "UnslothVisionDataCollator",
    "generate_rollout_completions",
]
