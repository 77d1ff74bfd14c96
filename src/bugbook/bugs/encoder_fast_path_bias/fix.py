"""An encoder layer that adds a float mask to the scores in evaluation too."""

from torch import Tensor, nn


class TransformerEncoderLayer(nn.TransformerEncoderLayer):
    """Like `nn.TransformerEncoderLayer`, with the same arguments and `state_dict`.

    A call with a float mask never takes the fast path, which would read it as boolean.

    `nn.TransformerEncoder` may use up `src_key_padding_mask` before its layers see it. If that mask
    is a bias, build the encoder with `enable_nested_tensor=False`.
    """

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        masks = (src_mask, src_key_padding_mask)
        # By dtype, since to look at the values would make the CPU wait for the GPU.
        if not any(mask is not None and mask.is_floating_point() for mask in masks):
            return super().forward(src, *masks, is_causal)
        if self.norm_first:
            x = src + self._sa_block(self.norm1(src), *masks, is_causal)
            return x + self._ff_block(self.norm2(x))
        x = self.norm1(src + self._sa_block(src, *masks, is_causal))
        output: Tensor = self.norm2(x + self._ff_block(x))
        return output
