"""Builds assertions on the properties of a result tensor that its elements do not show, and that the API sets."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from .api_body import ApiBody
from .assertions import Assertion, build_equality, build_identity


def iter_tensor_property_assertions(body: ApiBody, expression: str, value: Any) -> Iterator[Assertion]:
    """Yield assertions on the tensor `value`, or on the first tensors in it, whose source is `expression`.

    They check `requires_grad`, coalescing and strides, where `body` mentions them and they are not the default.
    `requires_grad` is always checked if `body` has a variable of that name.
    """
    for index, item in enumerate(value[:2]) if type(value) in (list, tuple) else ():
        yield from iter_tensor_property_assertions(body, f"{expression}[{index}]", item)
    if type(value) not in (torch.Tensor, torch.nn.Parameter) or value.is_nested:
        return
    if body.mentions(r"(?m)^requires_grad$") or (value.requires_grad and body.mentions(r"\.requires_grad")):
        yield build_identity("line", f"{expression}.requires_grad", str(value.requires_grad))
    if value.is_sparse and body.mentions("coalesce") and value.is_coalesced():
        yield build_identity("line", f"{expression}.is_coalesced()", "True")
    if value.layout == torch.strided and body.mentions(r"(?m)\.stride$|_strided$") and not value.is_contiguous():
        yield build_equality("line", f"{expression}.stride()", str(value.stride()))
