"""A loaded model: it turns samples into traces, and traces into replies."""

import copy
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from tokenizers.decoders import DecodeStream

from flowbench.engine import readouts
from flowbench.engine.branch import Branch, Prefill
from flowbench.engine.decoder import Decoder
from flowbench.engine.devices import to_numpy
from flowbench.engine.feed import Feed
from flowbench.engine.layer_kinds import Unsupported
from flowbench.engine.memory import Budget
from flowbench.engine.onednn import OneDnnLinear
from flowbench.engine.prefill import prefill
from flowbench.errors import UsageError
from flowbench.inputs.sample import Sample
from flowbench.model import load_check
from flowbench.model.checkpoint import Checkpoint
from flowbench.model.clock import Clock
from flowbench.model.patch_features import read_features
from flowbench.model.prefixes import Prefixes
from flowbench.model.prompts import Prompter, scene_key
from flowbench.model.replies import JointReply, Reply, compute_replies, traces_of
from flowbench.model.scenes import PixelChange, Prompt, Scene, encode_prompt
from flowbench.model.state import hooks_state, users_hooks, weights_state
from flowbench.model.trace import Trace


class Model:
    """A stock transformers model and processor, under the engine."""

    def __init__(
        self,
        module: Any,
        processor: Any,
        checkpoint: Checkpoint,
        *,
        memory: float | None = None,
    ) -> None:
        self.module, self.checkpoint = module, checkpoint
        self.adapter = checkpoint.adapter
        self.prompter = Prompter(self.adapter, processor, module.config)
        self.prompter.reasoning.check_option(checkpoint.source)
        self.cross_layers = list(self.adapter.cross_layers(module.config))
        self.seed = 0
        self._refusal: str | None = None
        try:
            budget, packs = Budget.of(module, memory), self.adapter.packs_windows
            self.decoder = Decoder(module, self.cross_layers, budget, packs_windows=packs)
            load_check.check_against_stock(self.decoder, self.tokens(load_check.TEXT))
        except Unsupported as reason:
            raise UsageError(
                f"The engine cannot reproduce {checkpoint.source}: {reason}."
            ) from None
        closing = module.generation_config.eos_token_id
        stops = (
            *(closing if isinstance(closing, list) else [closing]),
            processor.tokenizer.eos_token_id,
            self.prompter.closing_token(),
        )
        self.stop_tokens: set[int] = {token for token in stops if token is not None}
        self.clock = Clock.on(self.decoder.device)
        self._watches, self._state = True, (weights_state(module), hooks_state(module))
        self._replies: WeakKeyDictionary[Trace | JointReply, Reply] = WeakKeyDictionary()
        self._forget_pictures()

    @property
    def depth(self) -> int:
        """The number of language layers."""
        return self.decoder.depth

    @property
    def linear_layers(self) -> list[int]:
        """Those with linear attention, which have a recurrent state and no attention weights."""
        return list(self.decoder.mixers)

    @property
    def attention_layers(self) -> list[int]:
        """All the others."""
        return [layer for layer in range(self.depth) if layer not in self.decoder.mixers]

    @property
    def picture_layers(self) -> list[int]:
        """Those that give the patches attention weights: the first axis of `Trace.attention`."""
        return self.cross_layers or self.attention_layers

    @property
    def heads(self) -> int:
        """The number of attention heads in each attention layer."""
        return self.decoder.heads

    @property
    def dtype(self) -> str:
        """As `--dtype` names it."""
        plain = str(self.decoder.dtype).removeprefix("torch.")
        return "mixed" if self.decoder.mixed_products else plain

    def variant(self, *, seed: int | None = None, budget: Budget | None = None) -> Self:
        """The same weights for one job, with settings and a clock of its own and no picture kept.

        It assumes that nobody changes the weights or hooks during the job, and does not look.
        """
        self.state()
        other = copy.copy(self)
        other.seed = self.seed if seed is None else seed
        other.decoder = self.decoder.within(budget or self.decoder.budget)
        other.clock = Clock.on(self.decoder.device)
        other._watches, other._replies = False, WeakKeyDictionary()
        other._forget_pictures()
        return other

    def forget(self) -> None:
        """Drop what is kept of earlier work, as after changing a picture's file, or torch's or
        transformers' code."""
        self.decoder.graphs.forget()
        self._forget_pictures()

    def _forget_pictures(self) -> None:
        self._prefixes = Prefixes(self.decoder, self.adapter, self.clock)

    def state(self) -> Hashable:
        """Changes with the module's weights and hooks. What was kept before then is dropped."""
        if self._watches:
            weights, hooks = weights_state(self.module), hooks_state(self.module)
            if weights != self._state[0] and isinstance(self.decoder.products, OneDnnLinear):
                self.decoder.products.forget()
            if (weights, hooks) != self._state:
                self._state = weights, hooks
                self._forget_pictures()
            self.decoder.graphs.refresh()
        return self._state

    @contextmanager
    def checked_once(self) -> Iterator[None]:
        """For one call that makes many: the weights are read at its start, and not again."""
        self.state()
        watches, self._watches = self._watches, False
        try:
            yield
        finally:
            self._watches = watches

    def require_current(self, *traces: Trace) -> None:
        """Refuse traces whose keys are another model's, or this one's before a change."""
        state = self.state()
        for trace in traces:
            if trace.model.module is not self.module:
                raise UsageError("These traces are from different models.")
            if trace.state is not state and trace.state != state:
                raise UsageError(
                    "The model's weights or hooks have changed since this trace was made. "
                    "Call `model.trace` again."
                )

    @contextmanager
    def refusing_samples(self, reason: str) -> Iterator[None]:
        """Meanwhile `trace` raises, with this reason. Traces that exist can still be edited."""
        self._refusal = reason
        try:
            yield
        finally:
            self._refusal = None

    def trace(self, samples: Sequence[Sample], pixels: PixelChange | None = None) -> list[Trace]:
        """The clean pass. Samples on the same media share the work up to the media's end.

        `pixels` changes the processor's pixel values before the vision tower sees them.
        """
        if self._refusal:
            raise UsageError(self._refusal)
        if isinstance(samples, Sample):
            raise UsageError("`trace` takes a list of samples: [trace] = model.trace([sample]).")
        state = self.state()
        if self._watches and users_hooks(self.module):  # a hook may do something else each time
            self._forget_pictures()
        prompts, scenes = [], self._prefixes.scenes
        with self.clock("processor"):
            for sample in samples:
                prompts.append(encode_prompt(self.prompter, sample, scenes.get(scene_key(sample))))
                scenes[scene_key(sample)] = prompts[-1].scene
        return self._read([p.with_pixels(pixels) for p in prompts] if pixels else prompts, state)

    def read(self, prompts: Sequence[Prompt]) -> list[Trace]:
        """`trace`, for samples that are encoded already."""
        return self._read(prompts, self.state())

    def _read(self, prompts: Sequence[Prompt], state: Hashable) -> list[Trace]:
        prefixes = self._prefixes.of([prompt.scene for prompt in prompts])
        with self.clock("prompt"), torch.no_grad():
            branches = [
                Branch(self.decoder.extended(prefix.feed, ids[scene.length :]), prefix)
                for (_, scene, _, ids), prefix in zip(prompts, prefixes, strict=True)
            ]
            prefills = prefill(self.decoder, branches, keep_queries=True)
        return [
            Trace(self, *prompt, prefix, whole, state)
            for prompt, prefix, whole in zip(prompts, prefixes, prefills, strict=True)
        ]

    def ranked_prefix(self, feed: Feed, positions: NDArray[Any], ranks: ArrayLike) -> Prefill:
        """For `Trace.with_ranks`."""
        return self._prefixes.ranked(feed, positions, ranks)

    def remember(self, sample: Sample, scene: Scene) -> None:
        """Let later questions on this sample's media reuse a scene that was encoded elsewhere."""
        self._prefixes.scenes[scene_key(sample)] = scene

    def replies(self, traces: Sequence[Trace | JointReply]) -> list[Reply]:
        """Each one's `reply`, decoded together."""
        new = [trace for trace in dict.fromkeys(traces) if trace not in self._replies]
        if new:
            self.require_current(*(trace for asker in new for trace in traces_of(asker)))
        self._replies.update(zip(new, compute_replies(new), strict=True))
        return [self._replies[trace] for trace in traces]

    def tokens(self, text: str) -> list[int]:
        """The ids of a text on its own. For a reply, `Trace.tokens_of` is exact."""
        return self.prompter.tokens(text)

    def checked(self, tokens: Sequence[int], at_least: int = 1) -> list[int]:
        """The tokens as a list, if they are enough ids of the vocabulary."""
        given, size = np.asarray(tokens), self.decoder.head.out_features
        are_ids = given.ndim == 1 and (not given.size or np.issubdtype(given.dtype, np.integer))
        if not are_ids or len(given) < at_least or ((given < 0) | (given >= size)).any():
            raise UsageError(
                f"Tokens are a list of ids from 0 to {size - 1}, not {tokens!r:.60}. "
                "`trace.tokens_of` spells a text."
            )
        return [int(token) for token in given]

    def spell(self, tokens: Sequence[int]) -> str:
        """The text of these ids, without special tokens."""
        return self.prompter.spell(tokens)

    def pieces(self, tokens: Sequence[int]) -> list[str]:
        """The text that each token adds. A character split over tokens goes to the last of them."""
        stream, tokenizer = DecodeStream(), self.prompter.processor.tokenizer.backend_tokenizer
        return [stream.step(tokenizer, token) or "" for token in tokens]

    def word_tokens(self, words: str) -> list[int]:
        """The tokens of these words inside a sentence, after a space."""
        return self.tokens(f"the {words}")[len(self.tokens("the")) :]

    @torch.no_grad()
    def embedding(self, words: str) -> NDArray[np.float32]:
        """[hidden]: the mean input embedding of `word_tokens`."""
        return to_numpy(self.decoder.embed(self.word_tokens(words)).float().mean(dim=0))

    def patch_features(self, sample: Sample) -> NDArray[np.float32]:
        """As `Trace.patch_features`, without running the language layers."""
        self.state()
        scene = encode_prompt(self.prompter, sample).scene
        [feed] = self._prefixes.feeds([scene])
        return read_features(feed, scene.layout.patches.position)

    def lens(
        self, states: NDArray[np.float32], tokens: Sequence[int] = ()
    ) -> tuple[NDArray[np.int64], NDArray[np.float32], NDArray[np.float32]]:
        """Put [rows, hidden] through the final norm and the head.

        Gives each row's top token, its probability, and the probabilities of `tokens`.
        """
        self.state()
        tokens = self.checked(tokens, at_least=0)
        if np.shape(states)[1:] != (self.decoder.hidden_size,):
            raise UsageError(f"The lens takes [rows, hidden], not the shape {np.shape(states)}.")
        rows = torch.as_tensor(np.asarray(states)).to(self.decoder.device, self.decoder.dtype)
        top, probability, asked = readouts.lens(self.decoder, rows, tokens)
        return top.cpu().numpy(), to_numpy(probability), to_numpy(asked)
