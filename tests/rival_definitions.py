"""PAI, FastV, VAR and CCA as their papers state them, written into stock transformers' layers.

They use none of flowbench's edits. Each gives a function from a reply's tokens to the next logits.
"""

from contextlib import ExitStack
from dataclasses import replace

import torch
from transformers import AttentionInterface, AttentionMaskInterface

from flowbench.testing import Literal


def _attention(module, query, key, value, attention_mask, change=None, **settings):
    key, value = (t.repeat_interleave(query.shape[1] // t.shape[1], dim=1) for t in (key, value))
    scores = query @ key.mT * (settings.get("scaling") or query.shape[-1] ** -0.5)
    weights = (change or _plain)(scores, attention_mask)
    return (weights @ value).transpose(1, 2), weights


def _plain(scores, mask):
    return (scores + mask).softmax(dim=-1)


AttentionInterface.register("rival", _attention)
AttentionMaskInterface.register("rival", AttentionMaskInterface()["eager"])


def with_hooks(model, sample, before_layer):
    """`before_layer(number, input, keywords)` may change the keywords, and returns the input."""
    literal = Literal(model, sample)
    literal.attention_implementation = "rival"

    def logits(tokens):
        with ExitStack() as hooks:
            for number, layer in enumerate(model.module.get_decoder().layers):

                def hook(layer, args, keywords, number=number):
                    keywords |= dict(zip(["per_layer_input"], args[1:], strict=False))
                    return (before_layer(number, args[0], keywords),), keywords

                hooks.enter_context(layer.register_forward_pre_hook(hook, with_kwargs=True))
            return literal.logits(tokens)

    return logits


def greedy(model, logits, limit):
    tokens = []
    while len(tokens) < limit and (token := int(logits(tokens).argmax())) not in model.stop_tokens:
        tokens.append(token)
    return tuple(tokens)


def pai(trace, alpha, gamma):
    patches, final = trace.patches.position, len(trace) - 1

    def amplify(scores, mask):
        scores[:, :, final:, patches] += alpha * scores[:, :, final:, patches].abs()
        return _plain(scores, mask)

    def before_layer(number, states, keywords):
        keywords["change"] = amplify if number >= 2 else None
        return states

    seeing = with_hooks(trace.model, trace.sample, before_layer)
    blind = Literal(trace.model, replace(trace.sample, media=()))

    def logits(tokens):
        p, p0 = seeing(tokens).log_softmax(0), blind.logits(tokens).log_softmax(0)
        return (gamma * p - (gamma - 1) * p0).masked_fill(p.exp() < 0.1 * p.exp().max(), -torch.inf)

    return logits


def fastv(trace, layer, ratio):
    """The rows really leave: the states, the mask and the rotary tables all get shorter."""
    patches = trace.patches.position
    attention = Literal(trace.model, trace.sample).attention()[layer - 1][-1, patches]
    dropped = set(patches[attention.argsort(kind="stable")[: int(ratio * len(patches))]].tolist())

    def before_layer(number, states, keywords):
        if number < layer:
            return states
        mask = keywords["attention_mask"]
        kept = [row for row in range(mask.shape[-1]) if row not in dropped]
        keywords["attention_mask"] = mask[..., kept, :][..., kept]
        keywords["position_embeddings"] = [t[..., kept, :] for t in keywords["position_embeddings"]]
        for kind, stored in dict(keywords.get("shared_kv_states", {})).items():
            if stored[0].shape[2] > len(kept):
                keywords["shared_kv_states"][kind] = tuple(t[:, :, kept] for t in stored)
        if keywords.get("per_layer_input") is not None:
            keywords["per_layer_input"] = keywords["per_layer_input"][:, kept]
        return states[:, kept] if number == layer else states

    return with_hooks(trace.model, trace.sample, before_layer)


def var(trace, dimensions, tau, found):
    """Sinks are found in the pass itself. `found` gets each layer's, and each head that acts."""
    patches, length, first = trace.patches.position.tolist(), len(trace), trace.scene.length

    def before_layer(number, states, keywords):
        x = states[0, :length]
        is_sink = (x[:, dimensions].abs().amax(1) / x.square().mean(1).sqrt() > tau).tolist()
        sinks = [row for row in range(length) if is_sink[row]]
        visual, others = ([p for p in patches if is_sink[p] == wanted] for wanted in (True, False))

        def redistribute(scores, mask):
            weights = _plain(scores, mask)
            for row in (row for head in weights[0] for row in head[first:]):
                if row[patches].sum() >= 0.2 and row[visual].sum() <= 0.5 * row[patches].sum():
                    freed = 0.4 * row[sinks].sum()
                    row[sinks] *= 0.6
                    row[others] += freed * row[others] / row[others].sum()
                    found.append(sinks)
            return weights

        keywords["change"] = redistribute if 2 <= number < trace.model.depth - 1 else None
        return states

    return with_hooks(trace.model, trace.sample, before_layer)


def cca(trace, side):
    """For one square grid, whose patches stand row by row."""
    first, n_patches = int(trace.patches.position[0]), side * side
    ring = torch.tensor(
        [min(i, j, side - 1 - i, side - 1 - j) for i in range(side) for j in range(side)]
    )
    decoder, picture = trace.model.module.get_decoder(), slice(first, first + n_patches)

    def before_layer(number, states, keywords):
        text = first + ring.max() + 1 + torch.arange(states.shape[1] - first - n_patches)
        positions = torch.cat([torch.arange(first), first + ring, text]).to(states.device)
        axes = trace.prefill.feed.positions.shape[:-1]
        keywords["position_embeddings"] = decoder.rotary_emb(states, positions.expand(*axes, 1, -1))
        mask = keywords["attention_mask"].clone()
        mask[..., picture, picture] = torch.where(ring[None] <= ring[:, None], 0, -torch.inf)
        keywords["attention_mask"] = mask
        return states

    return with_hooks(trace.model, trace.sample, before_layer)
