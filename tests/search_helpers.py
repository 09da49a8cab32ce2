"""Source text that the call-site search tests share."""

IMPORT_HEADER = """\
import copy, numpy as np, torch
from torch import nn
from torch.testing._internal.common_utils import TestCase, parametrize
"""
TOLIST_API = "torch.Tensor.tolist"
