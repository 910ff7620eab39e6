"""LoRA on a small GPT-2 under Lightning's trainer: a training graph, then one for validation."""

import lightning
import observed
import peft
import torch
import transformers
from lightning.fabric.plugins.environments import LightningEnvironment

torch.manual_seed(0)
sizes = {"n_layer": 1, "n_embd": 16, "n_head": 2, "vocab_size": 32, "n_positions": 8}
config = transformers.GPT2Config(**sizes, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0)
lora = peft.LoraConfig(r=2, target_modules=["c_fc"], fan_in_fan_out=True)
losses = []


class Tuned(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        model = peft.get_peft_model(transformers.GPT2Model(config), lora)
        self.layer = torch.compile(model.h[0].mlp)

    def training_step(self, batch):
        loss = self.layer(batch).sum()
        losses.append(loss.item())
        return loss

    def validation_step(self, batch):
        self.training_step(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


batches = torch.utils.data.DataLoader(torch.randn(4, 8, 16), batch_size=2)
quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
quiet["plugins"] = [LightningEnvironment()]  # not MPI's
trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, num_sanity_val_steps=0, **quiet)
trainer.fit(Tuned(), batches, batches)
observed.report(losses=losses)
