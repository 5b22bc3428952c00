"""A loaded model: it turns samples into traces, and traces into replies."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers.decoders import DecodeStream

from flowbench.engine import readouts
from flowbench.engine.clean import clean_pass
from flowbench.engine.context import Branch, extended, head
from flowbench.engine.decoder import Decoder, Unsupported
from flowbench.engine.decoding import decode
from flowbench.engine.feed import Feed
from flowbench.errors import UsageError
from flowbench.inputs.media import Clip
from flowbench.inputs.sample import Sample
from flowbench.model.adapter import Encoding
from flowbench.model.checkpoint import Checkpoint
from flowbench.model.clock import Clock
from flowbench.model.prompts import Prompter, scene_key
from flowbench.model.trace import Reply, Scene, Trace, patch_features, to_numpy

Pixels = Callable[[NDArray[np.float32]], NDArray[Any]]
MAX_NEW_TOKENS = 32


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
        self.module, self.checkpoint = module.eval().requires_grad_(False), checkpoint
        self.adapter = adapter = checkpoint.adapter
        self.prompter = Prompter(adapter, processor, module.config)
        self.cross_layers = list(adapter.cross_layers(module.config))
        on_gpu = module.device.type == "cuda"
        self.clock = Clock(lambda: torch.cuda.synchronize(module.device)) if on_gpu else Clock()
        self.seed = 0
        budget = int((memory or (8 if on_gpu else 2)) * 2**30)
        try:
            self.decoder = Decoder(module, self.cross_layers, budget)
            self._verify()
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
        self._scenes: WeakValueDictionary[Hashable, Scene] = WeakValueDictionary()
        self._latest: Scene | None = None

    @property
    def depth(self) -> int:
        return self.decoder.depth

    @property
    def heads(self) -> int:
        return self.decoder.heads

    @property
    def dtype(self) -> str:
        return str(self.decoder.dtype).removeprefix("torch.")

    def trace(self, samples: Sequence[Sample], pixels: Pixels | None = None) -> list[Trace]:
        """The clean pass. Samples on the same media share the work up to the media's end.

        `pixels` changes the processor's pixel values before the vision tower sees them.
        """
        prompts = [self._prompt(sample, pixels) for sample in samples]
        with self.clock("prompt"), torch.no_grad():
            branches = [
                Branch(extended(scene.feed, self.decoder.embed(ids[scene.length :])), scene.context)
                for scene, _, ids in prompts
            ]
            contexts = clean_pass(self.decoder, branches, keep_queries=True)
        return [
            Trace(self, sample, *prompt, context)
            for sample, prompt, context in zip(samples, prompts, contexts, strict=True)
        ]

    def forget(self) -> None:
        """Drop what is kept of earlier pictures, as one must after changing the weights."""
        self._scenes.clear()
        self._latest = None

    def replies(self, traces: Sequence[Trace]) -> list[Reply]:
        """Each trace's `reply`, decoded together."""
        open_ended = [t for t in dict.fromkeys(traces) if not (t.has_reply or t.sample.candidates)]

        def ended(index: int, tokens: list[int]) -> bool:
            return self.ends(open_ended[index], tokens)

        if open_ended:
            growth = max(self._room(trace) for trace in open_ended)
            found = decode(self.decoder, [trace.branch for trace in open_ended], ended, growth)
            for trace, tokens in zip(open_ended, found, strict=True):
                trace.reply = self.reply_from(trace, tokens)
        return [trace.reply for trace in traces]

    def ends(self, trace: Trace, tokens: list[int]) -> bool:
        """Whether these tokens are a whole reply."""
        if tokens[-1] in self.stop_tokens or len(tokens) >= self._room(trace):
            return True
        stops = trace.sample.stop
        return bool(stops) and any(stop in self.spell(tokens) for stop in stops)

    def reply_from(self, trace: Trace, tokens: list[int]) -> Reply:
        """Without the token or the text that closed it."""
        tokens = tokens[:-1] if tokens[-1] in self.stop_tokens else tokens
        text = self.spell(tokens)
        for stop in trace.sample.stop:
            text = text.partition(stop)[0]
        while trace.sample.stop and tokens and self.spell(tokens[:-1]).startswith(text):
            tokens = tokens[:-1]
        return Reply(text.strip(), tuple(tokens))

    def tokens(self, text: str) -> list[int]:
        return self.prompter.tokens(text)

    def spell(self, tokens: Sequence[int]) -> str:
        return self.prompter.spell(tokens)

    def pieces(self, tokens: Sequence[int]) -> list[str]:
        """The text that each token adds. A character split over tokens goes to the last of them."""
        stream, tokenizer = DecodeStream(), self.prompter.processor.tokenizer.backend_tokenizer
        return [stream.step(tokenizer, token) or "" for token in tokens]

    def word_tokens(self, words: str) -> list[int]:
        """As they are spelt inside a sentence, after a space."""
        return self.tokens(f"the {words}")[len(self.tokens("the")) :]

    @torch.no_grad()
    def embedding(self, words: str) -> NDArray[np.float32]:
        """[hidden]: the mean input embedding of `word_tokens`."""
        return to_numpy(self.decoder.embed(self.word_tokens(words)).float().mean(dim=0))

    def patch_features(self, sample: Sample) -> NDArray[np.float32]:
        """As `Trace.patch_features`, without running the language layers."""
        clips = self.prompter.load(sample)
        encoding = self.prompter.encode(self.prompter.text(sample, clips), clips)
        return patch_features(self._feed(encoding), self.prompter.locate(encoding, clips).patches)

    def lens(
        self, states: NDArray[np.float32], tokens: Sequence[int] = ()
    ) -> tuple[NDArray[np.int64], NDArray[np.float32], NDArray[np.float32]]:
        """Put [rows, hidden] through the final norm and the head.

        Gives each row's top token, its probability, and the probabilities of `tokens`.
        """
        rows = torch.from_numpy(states).to(self.decoder.device, self.decoder.dtype)
        top, probability, asked = readouts.lens(self.decoder, rows, tokens)
        return top.cpu().numpy(), to_numpy(probability), to_numpy(asked)

    def _room(self, trace: Trace) -> int:
        return min(trace.sample.max_new_tokens or MAX_NEW_TOKENS, self.prompter.limit - len(trace))

    def _prompt(self, sample: Sample, pixels: Pixels | None) -> tuple[Scene, str, list[int]]:
        prompter, key = self.prompter, scene_key(sample)
        scene = self._scenes.get(key)
        with self.clock("processor"):
            clips = scene.clips if scene else self.prompter.load(sample)
            text = prompter.text(sample, clips)
            if scene and clips and not pixels:
                tail = prompter.retokenize_tail(scene.ids[scene.length - 1 :], scene.text, text)
                if tail is not None:
                    prompter.check_length(scene.length - 1 + len(tail))
                    return scene, text, scene.ids[: scene.length - 1] + tail
            encoding = prompter.encode(text, clips)
            ids = encoding.ids.tolist()
        if pixels:
            changed = _with_pixels(encoding.inputs, pixels)
            return self._scene(text, clips, replace(encoding, inputs=changed)), text, ids
        if scene is None or scene.ids[: scene.length] != ids[: scene.length]:
            self._latest = None  # frees its keys before the new ones are made
            scene = self._latest = self._scenes[key] = self._scene(text, clips, encoding)
        return scene, text, ids

    def _scene(self, text: str, clips: Sequence[Clip], encoding: Encoding) -> Scene:
        layout = self.prompter.locate(encoding, clips)
        length = int(encoding.placeholders[-1]) + 1 if clips else 1
        with self.clock("vision"):
            feed = head(self._feed(encoding), length)
        with self.clock("prompt"):
            [context] = clean_pass(self.decoder, [Branch(feed, None)])
        units = self.prompter.box_units(encoding, clips)
        reader = (
            layout.spans[0].stop if layout.spans else int(min(encoding.placeholders, default=0))
        )
        return Scene(clips, text, encoding.ids.tolist(), layout, reader, units, context)

    def _feed(self, encoding: Encoding) -> Feed:
        feed, arguments = self.decoder.front_end(encoding.inputs)
        return self.adapter.feed(feed, arguments, encoding) if encoding.clips else feed

    @torch.no_grad()
    def _verify(self) -> None:
        """The engine must give the stock model's logits on a short text."""
        ids = torch.tensor([self.tokens("A small cat sits on the mat, and it looks at the")])
        stock = self.module(input_ids=ids.to(self.module.device), use_cache=False).logits[0, -1]
        feed, _ = self.decoder.front_end({"input_ids": ids})
        [context] = clean_pass(self.decoder, [Branch(feed, None)])
        ours = self.decoder.logits(context.final[None])[0]
        error = float((ours - stock.to(ours)).norm() / ours.norm())
        if not error < (1e-3 if self.decoder.dtype == torch.float32 else 0.2):
            raise Unsupported(f"its logits differ from the stock model's by {error:.1%}")


def _with_pixels(inputs: Mapping[str, Any], change: Pixels) -> dict[str, Any]:
    return {
        key: torch.from_numpy(change(to_numpy(value))).float() if "pixel_values" in key else value
        for key, value in inputs.items()
    }
