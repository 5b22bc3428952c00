"""Keeps a chat control token, such as <|im_end|>, plain text where a user wrote it.

The template's tokens and the user's text reach the processor as one string. So a user's token gets
an invisible break after its first character, and no longer matches. A copy of the tokenizer deletes
the break in its normalizer, which runs after special tokens are matched and before text is split.
"""

import copy
import re
from functools import cached_property
from typing import Any

BREAK = "\N{WORD JOINER}\N{INVISIBLE SEPARATOR}"


class ControlTokens:
    """A processor's special tokens, and the markers that it expands into pictures."""

    def __init__(self, processor: Any) -> None:
        self._processor = processor
        added = processor.tokenizer.added_tokens_decoder.values()
        self._special = [token for token in added if token.special]
        markers = (getattr(processor, name, None) for name in ("image_token", "video_token"))
        texts = {token.content for token in self._special} | {str(m) for m in markers if m}
        self._pattern = re.compile("|".join(re.escape(text) for text in texts if len(text) > 1))

    def escape(self, text: str) -> str:
        """The text with a break in each control token. Any other text is returned as it is."""
        return self._pattern.sub(lambda match: match[0][0] + BREAK + match[0][1:], text)

    def processor_for(self, text: str) -> Any:
        """The stock processor, unless the text holds an escaped token."""
        return self._unescaping_processor if BREAK in text else self._processor

    @cached_property
    def _unescaping_processor(self) -> Any:
        from tokenizers import AddedToken, normalizers

        processor = copy.deepcopy(self._processor)
        backend = processor.tokenizer.backend_tokenizer
        steps = [normalizers.Replace(BREAK, "")]
        if backend.normalizer is not None:
            steps.append(backend.normalizer)
        backend.normalizer = normalizers.Sequence(steps)
        # A token that is matched after normalizing would be whole again by then.
        backend.add_special_tokens(
            [
                AddedToken(t.content, lstrip=t.lstrip, rstrip=t.rstrip, normalized=False)
                for t in self._special
                if t.normalized
            ]
        )
        return processor
