"""The patching sweep in nnsight, in the fastest exact form that we could write."""

import copy

import torch
from nnsight import NNsight

from benchmarks.nnsight_flow import Prefix, bias

CPU_LAYERS = 10
"""So many layers' patches are stacked on a CPU. A GPU is fastest with all."""


class Sweep:
    """Our own method, by hand: the picture's cached keys, stacked patches, no early layers.

    Patching the whole picture is the sample's own run, with the counterfactual's later rows.
    """

    def __init__(self, trace, other, token, contrast):
        module = trace.model.module
        weights = {id(weight): weight for weight in module.parameters()}
        self.wrapped = NNsight(copy.deepcopy(module.get_decoder(), weights))
        head = module.get_output_embeddings().weight
        self.direction = head[token].float() - head[contrast].float()
        feeds = trace.prefill.feed, other.prefill.feed
        self.embeddings = [torch.cat([feed.embeddings, feed.text])[None] for feed in feeds]
        self.at = torch.arange(len(trace), device=head.device)
        onward = feeds[0].text_position + self.at[: len(feeds[0].text)]
        axes = feeds[0].positions.shape[:-1]
        self.positions = torch.cat([feeds[0].positions, onward.expand(*axes, -1)], -1)
        self.after_image = int(trace.group("image").positions[-1]) + 1
        self.question = trace.group("question").positions.tolist()

    @torch.no_grad()
    def fastest(self):
        """The logit differences [image, question and last; layers]."""
        sample, other = map(self._clean, self.embeddings)
        depth = len(sample[0])
        step = CPU_LAYERS if self.at.device.type == "cpu" else depth
        patches = [
            (sample, other, self.at[self.after_image :].tolist()),
            (other, sample, self.question),
            (other, sample, [len(self.at) - 1]),
        ]
        found = [
            self._stacked(*patch, range(first, min(first + step, depth)))
            for patch in patches
            for first in range(0, depth, step)
        ]
        return torch.cat(found).view(3, depth).cpu().numpy()

    def _clean(self, embeddings):
        outputs = []
        with self.wrapped.trace(
            inputs_embeds=embeddings, position_ids=self.positions[..., None, :], use_cache=True
        ):
            for layer in self.wrapped.layers:
                outputs.append(layer.output.save())
            cache = self.wrapped.output.cache.save()
        return outputs, cache

    def _stacked(self, receiver, source, patched, layers):
        start = patched[0]
        rows, prefix = self.at[start:], Prefix(receiver[1], start)
        own = torch.block_diag(*[rows[:, None] >= rows] * len(layers))
        mask = bias(torch.cat([own.new_ones(len(own), start), own], dim=1), self.embeddings[0])
        joining = {}
        for index in layers:
            joining[index] = receiver[0][index][:, start:].clone()
            joining[index][:, [row - start for row in patched]] = source[0][index][:, patched]
        embeddings = self.embeddings[0][:, rows].tile(1, len(layers), 1)
        with self.wrapped.trace(
            inputs_embeds=embeddings,
            position_ids=self.positions[..., rows].tile(len(layers))[..., None, :],
            use_cache=False,
            attention_mask=mask[..., :1, :1],
        ):
            states = embeddings[:, :0]
            for index, layer in enumerate(self.wrapped.layers):
                if count := states.shape[1]:
                    kwargs = layer.inputs[1]
                    kwargs = kwargs | {
                        "attention_mask": mask[..., :count, : start + count],
                        "position_embeddings": tuple(
                            part[..., :count, :] for part in kwargs["position_embeddings"]
                        ),
                        "cache": prefix,
                    }
                    layer.inputs = (states,), kwargs
                    states = layer.output
                else:
                    layer.skip(states)
                if index in joining:
                    states = torch.cat([states, joining[index]], dim=1)
            self.wrapped.norm.input = states[:, len(rows) - 1 :: len(rows)]
            final = self.wrapped.norm.output.save()
        return final[0].float() @ self.direction
