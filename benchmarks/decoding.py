"""Long replies to text alone, so that nothing but decoding is timed."""

from benchmarks import subjects
from benchmarks.timing import Side, race
from flowbench import Sample


def tables(options):
    model = subjects.smolvlm(options, subjects.UNTILED)
    for batch in (1, 8):
        yield compare("SmolVLM-256M", model, batch, 100, options.repeats)


def compare(name, model, batch, length, repeats):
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
        output = model.module.generate(
            **inputs.to(model.module.device),
            max_new_tokens=length,
            do_sample=False,
            eos_token_id=None,
        )
        return output[:, -length:].tolist()

    sides = [Side("flowbench", ours), Side("stock generate", stock)]
    title = f"Decoding, {name}: {length} tokens, a batch of {batch}"
    return race(title, sides, repeats, lambda a, b: a == b or model.dtype != "float32")
