"""The flow sweep and plain decoding at the widths of 7B models, with random weights."""

from dataclasses import replace

from benchmarks import decoding, flow, subjects


def tables(options):
    for name in subjects.WIDTHS | subjects.HYBRID:
        model, label = subjects.wide(name, options), f"{name}'s widths, {options.layers} layers"
        [trace] = model.trace([replace(subjects.CAT, prompt="Describe.")])
        window, peers = 9 if options.layers > 9 else 3, name in subjects.WIDTHS
        yield flow.sweep(label, trace, 16, window, options.repeats, peers=peers)
        yield decoding.compare(label, model, 8, 12, options.repeats)
        del model, trace
