"""Imported once by the harness's fork server, so that no run pays for these imports again."""

import os

os.environ["OMP_NUM_THREADS"] = "1"

import accelerate  # noqa: F401
import matplotlib.figure  # noqa: F401
import scipy.stats  # noqa: F401
import sklearn.feature_extraction.text  # noqa: F401
import torch._dynamo  # noqa: F401
from transformers import (  # noqa: F401
    AutoModelForCausalLM,
    AutoTokenizer,
    Gemma3ForConditionalGeneration,
    LlamaForCausalLM,
)
