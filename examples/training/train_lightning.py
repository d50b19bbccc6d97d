"""Fits y = 3x with Lightning, which finds the nodes and ranks in Slurm's variables."""

import os
import sys
import time

import pytorch_lightning as pl
import torch


class Line(pl.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(1, 1, bias=False)

    def on_train_start(self) -> None:
        self.print(f"ranks {self.trainer.world_size} from epoch {self.current_epoch}", flush=True)

    def training_step(self, x: torch.Tensor) -> torch.Tensor:
        time.sleep(0.05)  # real work takes longer
        return torch.nn.functional.mse_loss(self.layer(x), 3 * x)

    def on_train_epoch_end(self) -> None:
        self.print(f"epoch {self.current_epoch} weight {self.layer.weight.item():.2f}", flush=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.1)


if __name__ == "__main__":
    trainer = pl.Trainer(
        num_nodes=int(os.environ["SLURM_NNODES"]),
        devices=1,  # as many as --ntasks-per-node
        strategy="ddp",
        max_epochs=int(sys.argv[1]) if len(sys.argv) > 1 else 20,
        logger=False,
        enable_progress_bar=False,
    )
    trainer.fit(Line(), torch.utils.data.DataLoader([torch.tensor([1.0]), torch.tensor([2.0])]))
