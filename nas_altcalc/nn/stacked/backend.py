"""The plain back end without its largest copies. All of it passes `torch.func.vmap`."""

from torch import Tensor, nn

from nas_altcalc.nn.attention import MASKED_SCORE, Attend, Attention, AttentionMemory
from nas_altcalc.nn.buffers import TILE
from nas_altcalc.nn.multi_head import MultiHeadAttention
from nas_altcalc.nn.step import PlainBackend, smoothed_losses


class StackedBackend(PlainBackend):
    def bind_attention(
        self, attention: Attention | MultiHeadAttention, memory: AttentionMemory, images: Tensor, group_size: int | None
    ) -> Attend:
        if group_size is None or isinstance(attention, MultiHeadAttention):  # whose dropout goes by the row
            return super().bind_attention(attention, memory, images, None)
        by_image = images.argsort(stable=True)
        by_row = by_image.argsort()

        def attend(query: Tensor) -> tuple[Tensor, Tensor]:
            """An image's rows pass for further channels of one row, so that its regions are not copied for each."""
            channels, rows, size = query.shape
            grouped = nn.functional.pad(query.transpose(0, 1), (0, 0, 0, 0, 0, len(images) - rows))
            grouped = grouped.index_select(0, by_image).view(-1, group_size * channels, size)
            attended, weights = attention(grouped.transpose(0, 1), memory)
            attended = attended.transpose(0, 1).reshape(-1, channels, size).index_select(0, by_row[:rows])
            return attended.transpose(0, 1), weights  # only decoding reads the weights, and its rows are in order

        return attend

    def word_losses(self, x: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        more = (0, -len(bias) % TILE)
        logits = self.affine(x, nn.functional.pad(weight, more), nn.functional.pad(bias, more, value=MASKED_SCORE))
        log_p = logits.log_softmax(1)
        # Only smoothing reads the added words, and cutting them off costs the backward pass a copy.
        return smoothed_losses(log_p[:, : len(bias)] if smoothing else log_p, targets, smoothing)
