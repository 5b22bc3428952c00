"""OPERA as its authors' code runs it, on stock transformers with eager attention.

The tests hold flowbench to it, and the benchmark times it.
"""

import inspect
from collections import Counter, defaultdict
from contextlib import contextmanager
from functools import cache
from statistics import multimode

import torch
from torch.nn.functional import pad

from flowbench.engine.decoder import borrowed
from flowbench.testing import Literal


@contextmanager
def last_attention(literal):
    """A list that gets the last layer's weights [batch, rows, keys], the largest of the heads'."""
    seen = []
    module = literal.attention_modules[-1]
    with module.register_forward_hook(lambda m, a, out: seen.append(out[1].float().amax(dim=1))):
        yield seen


class WholePasses:
    """A whole pass for each beam and candidate, so that any edit can be made."""

    def __init__(self, model, sample, edit=()):
        self.literal, self._edit = Literal(model, sample), edit
        self.literal.logits((), edit)  # works out the edit's groups, before our hook is in the way
        self._read = cache(self._read)

    def logits(self, beams):
        self._beams = beams
        return torch.stack([self._read(beam)[0] for beam in beams])

    def attention(self, tokens):
        """[beams, rows of the reply, keys], with each beam's candidate as the last row."""
        replies = ((*beam, token) for beam, token in zip(self._beams, tokens, strict=True))
        return torch.stack([self._read(reply)[1] for reply in replies])

    def _read(self, tokens):
        with last_attention(self.literal) as seen:
            logits = self.literal.logits(tokens, self._edit)
        return logits, seen[-1][0, self.literal.length :].cpu()


class CachedPasses:
    """The beams as a batch on the stock cache. Unlike the authors, it reads the prompt only once
    for all beams, and keeps only the reply's rows of the attention."""

    def __init__(self, model, sample):
        self.literal, self._beams = Literal(model, sample), []
        is_renamed = "cache" in inspect.signature(model.module.forward).parameters
        self._cache_keyword = "cache" if is_renamed else "past_key_values"

    def logits(self, beams):
        if all(beam and beam[:-1] in self._beams for beam in beams):
            parents = torch.tensor([self._beams.index(beam[:-1]) for beam in beams])
            self._cache.reorder_cache(parents)
            logits, rows = self._step([beam[-1:] for beam in beams])
            self._rows = torch.cat([pad(self._rows[parents], (0, 1)), rows], dim=1)
        else:
            logits, _ = self._forward(**self.literal.inputs)
            self._rows = torch.zeros(1, 0, self.literal.length)
            if beams[0]:
                self._cache.batch_repeat_interleave(len(beams))
                logits, self._rows = self._step(beams)
        self._beams = beams
        return logits

    def attention(self, tokens):
        _, rows = self._step([[token] for token in tokens])
        self._cache.crop(-1)
        return torch.cat([pad(self._rows, (0, 1)), rows], dim=1)

    def _step(self, tokens):
        ids = torch.tensor(tokens, device=self.literal.module.device)
        return self._forward(input_ids=ids, **{self._cache_keyword: self._cache})

    @torch.no_grad()
    def _forward(self, **inputs):
        module = self.literal.module
        eager = borrowed(module.get_decoder().config, module, "eager")
        with eager, last_attention(self.literal) as seen:
            output = module(**inputs, use_cache=True, logits_to_keep=1)
        self._cache = output.past_key_values
        return output.logits[:, -1].float().cpu(), seen[0].cpu()


def opera(passes, patches, limit, options):
    """The reply without its closing token, and how often the search went back."""
    stops, width = passes.literal.model.stop_tokens, options.beams
    beams, scores, finished = [()], [0.0], []
    history, returns, tried = [], Counter(), defaultdict(list)
    while True:
        logits = passes.logits(beams).double()
        top, n = logits.topk(options.candidates), len(beams[0]) + 1
        weights = torch.stack([passes.attention(c.tolist()) for c in top.indices.T], dim=1).double()
        weights /= weights.sum(dim=-1, keepdim=True)
        local = options.scale * weights[..., -n:]
        phi = torch.stack([1e-7 * local[..., j:, j].prod(dim=-1) for j in range(n)], dim=-1)
        penalty = phi.amax(dim=-1) if n > 10 else -weights[:, :, -1, patches].sum(dim=-1)
        locations = [min(multimode(own)) for own in phi.argmax(dim=-1).tolist()]
        locations += locations[:1] * (width - len(beams))
        history.append((beams, scores, finished, logits, locations))

        c = min(multimode(locations))
        counts = [sum(step[4][slot] == c for step in history) for slot in range(width)]
        is_stuck = c >= 10 and min(counts) > options.threshold
        back = [p for p in (c + 1, c) if is_stuck and returns[p] < options.candidates]
        if back:
            returns[back[0]] += 1
            history = history[: back[0] + 1]
            beams, scores, finished, logits, _ = history[-1]
            for beam, token in tried[back[0]]:
                logits[beam, token] = -torch.inf
        else:
            tried[n - 1] = []
            penalised = top.values - options.alpha * penalty
            logits = torch.full_like(logits, -torch.inf).scatter(1, top.indices, penalised)

        n, earlier = len(beams[0]) + 1, beams
        totals = logits.log_softmax(dim=-1) + torch.tensor(scores, dtype=torch.double)[:, None]
        best = totals.flatten().topk((1 + len(stops)) * width)
        beams, scores = [], []
        for rank, (score, index) in enumerate(zip(*(t.tolist() for t in best), strict=True)):
            beam, token = divmod(index, logits.shape[1])
            if score == -torch.inf or len(beams) == width:
                break
            if token not in stops and n < limit:
                beams.append((*earlier[beam], token))
                scores.append(score)
                tried[n - 1].append((beam, token))
            elif rank < width:
                reply = earlier[beam] if token in stops else (*earlier[beam], token)
                finished = sorted([*finished, (score / n, reply)], reverse=True)[:width]
        if not beams or (len(finished) == width and scores[0] / n <= finished[-1][0]):
            return finished[0][1], returns.total()
