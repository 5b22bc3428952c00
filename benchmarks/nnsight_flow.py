"""The flow sweep in nnsight, on the stock decoder with its fused attention."""

import copy

import torch
from nnsight import NNsight

HIDDEN = float("-inf")
CPU_WINDOWS = 8
"""So many are stacked on a CPU. A GPU is fastest with all."""


class Sweep:
    def __init__(self, model, trace, tokens):
        # nnsight alters the modules that it wraps, so it gets its own, on the same weights.
        weights = {id(weight): weight for weight in model.module.parameters()}
        self.stock = copy.deepcopy(model.module.get_decoder(), weights)
        self.head = model.module.get_output_embeddings()
        self.wrapped, self.tokens, self.length = NNsight(self.stock), tokens, len(trace)
        feed, device = trace.prefill.feed, model.decoder.device
        self.embeddings = torch.cat([feed.embeddings, feed.text, model.decoder.embed(tokens[:-1])])[
            None
        ]
        onward = feed.positions.max() + torch.arange(1, len(feed.text) + len(tokens), device=device)
        self.positions = torch.cat(
            [feed.positions, onward.expand(*feed.positions.shape[:-1], -1)], -1
        )
        self.at = torch.arange(self.embeddings.shape[1], device=device)
        self.image = torch.isin(
            self.at, torch.tensor(trace.group("image").positions, device=device)
        )

    @torch.no_grad()
    def one_pass(self, flow, window, index):
        """As its users write it: a whole pass for one token, masked in the window's layers."""
        n = self.length + index
        last = self.at[:n] == n - 1
        groups = {"image": self.image[:n], "text": ~self.image[:n] & ~last, "last": last}
        mask = self._bias(
            (self.at[:n, None] >= self.at[:n]) & ~(groups[flow[1]][:, None] & groups[flow[0]])
        )
        with self.wrapped.trace(
            inputs_embeds=self.embeddings[:, :n],
            position_ids=self.positions[..., None, :n],
            use_cache=False,
        ):
            for layer in window:
                args, kwargs = self.wrapped.layers[layer].inputs
                self.wrapped.layers[layer].inputs = args, kwargs | {"attention_mask": mask}
            state = self.wrapped.norm.output[0, -1].save()
        return float(self.head(state).float().log_softmax(-1)[self.tokens[index]])

    @torch.no_grad()
    def fastest(self, flows, windows):
        """Our own method, by hand: cached keys, two streams, stacked windows, no early layers."""
        clean = []
        with self.wrapped.trace(
            inputs_embeds=self.embeddings, position_ids=self.positions[..., None, :], use_cache=True
        ):
            for layer in self.wrapped.layers:
                clean.append(layer.input.save())
            cache = self.wrapped.output.cache.save()
        found, step = [], CPU_WINDOWS if self.at.device.type == "cpu" else len(windows)
        for flow in flows:
            for first in range(0, len(windows), step):
                states = self._stacked(flow, windows[first : first + step], clean, cache)
                logprobs = self.head(states).float().log_softmax(-1)
                found.append(logprobs[:, range(len(self.tokens)), self.tokens])
        return torch.cat(found).view(len(flows), len(windows), -1).cpu().numpy()

    def _stacked(self, flow, windows, clean, cache):
        count = len(self.tokens)
        start = int(self.at[self.image].max()) + 1 if flow[1] == "text" else len(self.at)
        rows = torch.cat([self.at[start:], self.at[-count:]])
        probe = torch.arange(len(rows), device=rows.device) >= len(rows) - count
        keys = torch.cat([self.at[:start], rows])
        key_probe = torch.cat([probe.new_zeros(start), probe])
        ahead = rows[:, None] - keys
        plain = torch.where(
            key_probe, probe[:, None] & (ahead == 0), ahead >= probe[:, None].long()
        )
        sources = {
            "image": self.image[keys],
            "text": ~self.image[keys] & ~key_probe,
            "last": key_probe,
        }
        cut = plain & ~((probe if flow[1] == "last" else ~probe)[:, None] & sources[flow[0]])
        positions = self.positions[..., rows].tile(len(windows))[..., None, :]
        embeddings, prefix = (
            self.embeddings[:, rows].tile(1, len(windows), 1),
            Prefix(cache, start),
        )

        with self.wrapped.trace(
            inputs_embeds=embeddings,
            position_ids=positions,
            use_cache=False,
            attention_mask=self._bias(plain[:1, :1]),
        ):
            states = embeddings[:, :0]
            for index, layer in enumerate(self.wrapped.layers):
                seen = [cut if index in w else plain for w in windows if w[0] <= index]
                if not seen:
                    layer.skip(states)
                    continue
                joining = len(seen) - states.shape[1] // len(rows)
                states = torch.cat([states, *[clean[index][:, rows]] * joining], dim=1)
                own = torch.block_diag(*(one[:, start:] for one in seen))
                mask = self._bias(torch.cat([torch.cat(seen)[:, :start], own], dim=1))
                kwargs = layer.inputs[1]
                rotary = tuple(
                    part[..., : states.shape[1], :] for part in kwargs["position_embeddings"]
                )
                layer.inputs = (
                    (states,),
                    kwargs
                    | {"attention_mask": mask, "position_embeddings": rotary, "cache": prefix},
                )
                states = layer.output
            final = self.wrapped.norm.output.save()
        return final.view(len(windows), len(rows), -1)[:, -count:]

    def _bias(self, visible):
        return bias(visible, self.embeddings)


def bias(visible, like):
    return torch.where(visible, 0, HIDDEN).to(like)[None, None]


class Prefix:
    """A cache that hands out the clean keys before `end`, and keeps nothing new."""

    def __init__(self, cache, end):
        self.layers, self.end = cache.layers, end

    def update(self, keys, values, layer, **_):
        old = self.layers[layer]
        return (
            torch.cat([a[:, :, : self.end], b], dim=2)
            for a, b in ((old.keys, keys), (old.values, values))
        )
