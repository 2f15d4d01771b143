"""Other people's training code: no finding and the same loss, and a planted bug is found.

Outside the default test command: `pip install transformers lightning`, then
`pytest tests/frameworks`.
"""

import pytest

from tests.forking import run_plain, run_source

HUGGING_FACE = """
import torch, transformers
torch.manual_seed(0)
size = dict(vocab_size=50, hidden_size=16, num_hidden_layers=2, num_attention_heads=2)
for config, kind in (
    (transformers.BertConfig(**size, intermediate_size=32), transformers.BertForMaskedLM),
    (transformers.LlamaConfig(**size, intermediate_size=32), transformers.LlamaForCausalLM),
    (transformers.GPT2Config(**size), transformers.GPT2LMHeadModel),
):
    model = kind(config).train()
    if kind is transformers.LlamaForCausalLM:
        model.gradient_checkpointing_enable()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for step in range(6):
        tokens = torch.randint(50, (2, 8))
        loss = model(input_ids=tokens, labels=tokens).loss
        # tokens[:, 0] = 0
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    print("loss", loss.item())
"""

LIGHTNING = """
import lightning, torch
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.first, self.last = torch.nn.Linear(4, 8), torch.nn.Linear(8, 1)
    def training_step(self, batch):
        hidden = self.first(batch).relu()
        # hidden += 1
        loss = self.last(hidden).pow(2).mean()
        self.log("loss", loss, on_epoch=True)
        return loss
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())
torch.manual_seed(0)
trainer = lightning.Trainer(max_epochs=2, logger=False, enable_progress_bar=False)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(48, 4), batch_size=4))
print("loss", trainer.callback_metrics["loss"].item())
"""

KERAS = """
import os
os.environ["KERAS_BACKEND"] = "torch"
import keras, numpy as np
keras.utils.set_random_seed(0)
class Gate(keras.layers.Layer):
    def call(self, x):
        gate = keras.ops.sigmoid(x)
        # gate *= 2
        return gate
layers = keras.layers
model = keras.Sequential(
    [keras.Input((5, 3)), layers.LSTM(4), layers.BatchNormalization(), Gate(), layers.Dense(1)]
)
model.compile("adam", "mse")
x = np.random.randn(48, 5, 3).astype("float32")
print("loss", model.fit(x, x[:, 0, 0], batch_size=4, epochs=2, verbose=0).history["loss"])
"""

FRAMEWORKS = {"transformers": HUGGING_FACE, "lightning": LIGHTNING, "keras": KERAS}


def losses(output):
    return [line for line in output.splitlines() if line.startswith("loss ")]


@pytest.mark.parametrize("source", FRAMEWORKS.values(), ids=FRAMEWORKS)
def test_unmodified_training_is_clean(source):
    report = run_source(source, rerun=True)
    assert report.outcome == "clean", ([each.summary for each in report.findings], report.output)
    assert losses(report.output) == losses(run_plain(source)[1]) != []


@pytest.mark.parametrize("source", FRAMEWORKS.values(), ids=FRAMEWORKS)
def test_planted_bug_is_found(source):
    line = next(n for n, text in enumerate(source.splitlines(), 1) if "# " in text)
    (finding,) = run_source(source.replace("# ", "")).findings
    assert (finding.kind, finding.culprit.line) == ("saved_tensor_modified", line)
