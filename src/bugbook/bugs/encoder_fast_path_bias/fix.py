"""An encoder layer that adds a float mask to the scores in evaluation too."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class TransformerEncoderLayer(nn.TransformerEncoderLayer):
    """Like `nn.TransformerEncoderLayer`, with the same arguments and `state_dict`.

    It never takes the fast path. An `nn.TransformerEncoder` that is built from it gives up its
    own too, and warns of that unless it is given `enable_nested_tensor=False`. So padded positions
    hold in evaluation what they hold in training, and not zeros.
    """

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = F.relu,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        options = (layer_norm_eps, batch_first, norm_first, bias, device, dtype)
        super().__init__(d_model, nhead, dim_feedforward, dropout, activation, *options)
        self.activation_relu_or_gelu = 0  # only the two fast paths read this, and both then decline

    def _sa_block(
        self,
        x: Tensor,
        attn_mask: Tensor | None,
        key_padding_mask: Tensor | None,
        is_causal: bool = False,
    ) -> Tensor:
        if x.is_nested:
            raise NotImplementedError(
                "this layer takes no nested tensor, since an encoder that makes one has read its "
                "padding mask as boolean: set `encoder.use_nested_tensor = False`"
            )
        attended, _ = self.self_attn(
            x,
            x,
            x,
            attn_mask=_widened(attn_mask, x),
            key_padding_mask=_widened(key_padding_mask, x),
            need_weights=False,
            is_causal=is_causal,
        )
        output: Tensor = self.dropout1(attended)
        return output


def _widened(mask: Tensor | None, x: Tensor) -> Tensor | None:
    """The CPU's attention kernel skips part of a float32 mask when the query is float64."""
    if mask is not None and x.dtype == torch.float64:
        return mask.double()
    return mask
