"""Long replies to text alone, so that nothing but decoding is timed."""

from functools import partial

from benchmarks import subjects
from benchmarks.timing import Side, race
from flowbench import Sample


def tables(options):
    model = subjects.smolvlm(options, subjects.UNTILED)
    for batch in (1, 8):
        yield compare("SmolVLM-256M", model, batch, 100, options.repeats)


def compare(name, model, batch, length, repeats, peer=None):
    """`peer` is the model whose stock `generate` is timed, if not `model`."""
    samples = [
        Sample(str(n), (), "Tell a" + " long" * n + " story.", max_new_tokens=length)
        for n in range(batch)
    ]
    tokenizer, model.stop_tokens = model.prompter.processor.tokenizer, set()

    def ours():
        return [list(reply.tokens) for reply in model.replies(model.trace(samples))]

    def stock():
        ids = [model.prompter.encode(model.prompter.text(s, []), []).ids.tolist() for s in samples]
        inputs = tokenizer.pad({"input_ids": ids}, padding_side="left", return_tensors="pt")
        output = (peer or model).module.generate(
            **inputs.to(model.module.device),
            max_new_tokens=length,
            do_sample=False,
            eos_token_id=None,
        )
        return output[:, -length:].tolist()

    sides = [Side("flowbench", ours), Side("stock generate", stock)]
    title = f"Decoding, {name}: {length} tokens, a batch of {batch}"
    return race(title, sides, repeats, partial(agree, model.dtype))


def agree(dtype, ours, theirs):
    """In 16 bits a near tie may tip, and a reply then goes its own way. Most begin alike."""
    alike = [a[:1] == b[:1] for a, b in zip(ours, theirs, strict=True)]
    return ours == theirs if dtype == "float32" else sum(alike) >= len(alike) / 2
