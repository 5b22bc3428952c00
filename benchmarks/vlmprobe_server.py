"""vlmprobe, in its own environment. A line in is a call, and a line out its scores."""

import json
import sys

import torch

if __name__ == "__main__":
    sys.modules["kernels"] = None  # that of our environment is too new for its transformers
    from transformers import AutoModelForImageTextToText
    from vlmprobe import Prober, TokenMargin

    job = torch.load(sys.argv[1])
    model = AutoModelForImageTextToText.from_pretrained(
        job["model"], dtype=torch.float32, attn_implementation=job["attention"]
    )
    prober = Prober(model.to(job["device"]).eval())
    with torch.no_grad():
        encoded = [
            {
                "input_ids": inputs["input_ids"],
                "image_hidden_states": model.model(**inputs).image_hidden_states,
            }
            for inputs in job["inputs"]
        ]
    print("ready", flush=True)
    for call in map(json.loads, sys.stdin):
        if "keys" in call:
            cut = prober.causal.knockout(**call, queries="last_prompt", joint=True)
            with torch.no_grad():
                scores = (
                    cut.forward(encoded[0]).logits[0, -1].log_softmax(-1)[job["tokens"][0]].exp()
                )
        else:
            sample, counterfactual = job["inputs"] if call["with_tower"] else encoded
            patch = prober.causal.patch(layers=call["layers"], tokens=call["positions"])
            result = patch.run(counterfactual, source=sample, metric=TokenMargin(*job["tokens"]))
            scores = result.tensors["intervention_score"]
        print(json.dumps(scores.flatten().tolist()), flush=True)
