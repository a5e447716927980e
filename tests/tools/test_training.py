import numpy as np
import pytest


@pytest.fixture
def torch(monkeypatch):
    module = pytest.importorskip("torch", reason="the train extra is not installed")
    monkeypatch.setattr(module, "compile", lambda model: model)  # compiling takes longer than these tests
    return module


def test_train_model_with_checkpoint_resumes_at_next_step(torch, tmp_path):
    from tools.train.loop import train_model

    class IdentityLoss(torch.nn.Conv2d):
        def forward(self, values):
            return (super().forward(values) - values).float().square().mean()

    batches = []

    def sample_batch(rng):
        batches.append(rng.random((4, 16, 3, 3), np.float32))
        return (batches[-1],)

    train_model(IdentityLoss(16, 16, 3, padding=1), sample_batch, 100, tmp_path / "model.pt", learning_rate=0.02)
    resumed_model = IdentityLoss(16, 16, 3, padding=1)
    initial_loss = resumed_model(torch.tensor(batches[0])).item()
    train_model(resumed_model, sample_batch, 101, tmp_path / "model.pt", learning_rate=0.02)
    assert len(batches) == 101
    assert resumed_model(torch.tensor(batches[0])).item() < initial_loss / 10
