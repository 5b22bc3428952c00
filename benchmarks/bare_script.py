"""The least that a user of transformers would write. It takes MODEL [SPLIT PICTURE QUESTION]."""

import sys

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

if __name__ == "__main__":
    name, *asked = sys.argv[1:]
    processor = AutoProcessor.from_pretrained(name)
    model = AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32)
    if asked:
        split, file, question = asked
        processor.image_processor.do_image_splitting = split == "true"
        content = [{"type": "image", "image": Image.open(file)}, {"type": "text", "text": question}]
        inputs = processor.apply_chat_template(
            [{"role": "user", "content": content}],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
        )
        reply = model.generate(**inputs, max_new_tokens=64)[0, inputs.input_ids.shape[1] :]
        print(processor.decode(reply, skip_special_tokens=True).strip())
